// RUN: ipuc-opt %s -p 'onnx-fix-values{values="gain=[3,4]","bias=[5,6]"}' | filecheck %s
// RUN: not ipuc-opt %s -p 'onnx-fix-values{values="gain=[3]"}' 2>&1 | filecheck %s --check-prefix=SHAPE
// RUN: not ipuc-opt %s -p 'onnx-fix-values{values="gain=big"}' 2>&1 | filecheck %s --check-prefix=TEXT

builtin.module attributes {ipu.ports = #ipu.ports<weight "bias" {type = tensor<?xf32>, dims = ["n"]}>} {
  %x = onnx.input {tensor = "x"} : tensor<2xf32>
  %gain = onnx.input {tensor = "gain"} : tensor<2xf32>
  %bias = onnx.parameter {tensor = "bias", value = dense<2xf32, [1.0, 2.0]>} : tensor<2xf32>
  %scaled = onnx.Mul %x, %gain : tensor<2xf32>
  %y = onnx.Add %scaled, %bias : tensor<2xf32>
  onnx.output %y {tensor = "y"}
}

// A default can be fixed too.
// CHECK:      preset "bias" {{.*}}value = dense<2xf32, [5.0, 6.0]>, position = 2}
// CHECK-NEXT: preset "gain" {type = tensor<2xf32>, value = dense<2xf32, [3.0, 4.0]>, position = 1}
// CHECK:      %gain = onnx.Constant {value = dense<2xf32, [3.0, 4.0]>}
// CHECK-NEXT: %bias = onnx.Constant {value = dense<2xf32, [5.0, 6.0]>}

// SHAPE: input 'gain' must be float32 of shape [2], but its shape is [1]
// TEXT: 'big' is no JSON value
