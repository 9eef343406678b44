// RUN: ipuc-opt %s -p onnx-fold | ipuc-opt | filecheck %s

// CHECK:      host.region
// CHECK:        host.expect {{.*}}value = false{{.*}}its then branch cannot run: {{.*}}cannot reshape
// CHECK-NOT:  onnx.If
// CHECK:      onnx.Neg
%0 = onnx.input {tensor = "x"} : tensor<3x4xf32>
%1 = onnx.input {tensor = "c"} : tensor<i1>
%2 = onnx.If %1 {
  %3 = onnx.Constant {value = dense<2xi64, [1, 4]>} : tensor<2xi64>
  %4 = onnx.Reshape %0, %3 : !onnx.unknown
  onnx.yield %4
} {
  %5 = onnx.Neg %0 : !onnx.unknown
  onnx.yield %5
} : !onnx.unknown
onnx.output %2 {tensor = "y", declared = tensor<3x4xf32>}
