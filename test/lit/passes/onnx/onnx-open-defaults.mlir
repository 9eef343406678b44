// RUN: ipuc-opt %s -p 'onnx-open-defaults{inputs=bias}' | filecheck %s
// RUN: not ipuc-opt %s -p 'onnx-open-defaults{inputs=x}' 2>&1 | filecheck %s --check-prefix=UNKNOWN

builtin.module attributes {ipu.ports = #ipu.ports<weight "bias" {type = tensor<?xf32>, dims = ["n"]}>} {
  %x = onnx.input {tensor = "x"} : tensor<2xf32>
  %gain = onnx.input {tensor = "gain"} : tensor<2xf32>
  %bias = onnx.parameter {tensor = "bias", value = dense<2xf32, [1.0, 2.0]>} : tensor<2xf32>
  %scaled = onnx.Mul %x, %gain : tensor<2xf32>
  %y = onnx.Add %scaled, %bias : tensor<2xf32>
  onnx.output %y {tensor = "y"}
}

// The record takes over the value, and the input has the type that the model declares.
// CHECK: preset "bias" {type = tensor<?xf32>, dims = ["n"], value = dense<2xf32, [1.0, 2.0]>}
// CHECK: %bias = onnx.input {tensor = "bias", dims = ["n"]} : tensor<?xf32>

// UNKNOWN: the model has no input 'x' with a default
