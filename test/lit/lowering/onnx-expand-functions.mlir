// RUN: ipuc-opt %s -p onnx-expand-functions | filecheck %s

// Swish has no rule of its own. Mish has one, and stays whole.
// CHECK-NOT:  onnx.Swish
// CHECK:      %[[GATE:.*]] = onnx.Sigmoid {{.*}} : tensor<4x2xf32>
// CHECK-NEXT: %gated = onnx.Mul %x, %[[GATE]] : tensor<4x2xf32>
// CHECK-NEXT: %y = onnx.Mish %gated : tensor<4x2xf32>
%x = onnx.input {tensor = "x"} : tensor<4x2xf32>
%gated = onnx.Swish %x : !onnx.unknown
%y = onnx.Mish %gated : !onnx.unknown
onnx.output %y {tensor = "y"}
