// RUN: ipuc-opt %s --split-input-file -p onnx-expand-functions | filecheck %s

// Swish has no rule of its own. Mish has one, and stays whole.
// CHECK-NOT:  onnx.Swish
// CHECK:      %[[GATE:.*]] = onnx.Sigmoid {{.*}} : tensor<4x2xf32>
// CHECK-NEXT: %gated = onnx.Mul %x, %[[GATE]] : tensor<4x2xf32>
// CHECK-NEXT: %y = onnx.Mish %gated : tensor<4x2xf32>
%x = onnx.input {tensor = "x"} : tensor<4x2xf32>
%gated = onnx.Swish %x : !onnx.unknown
%y = onnx.Mish %gated : !onnx.unknown
onnx.output %y {tensor = "y"}

// -----

// A body takes the node's attributes and its location, and the casts in it fold.
// CHECK:      %[[ALPHA:.*]] = onnx.Constant {value = dense<f16, 0.25>}
// CHECK-NOT:  onnx.Cast
// CHECK:      %[[SCALED:.*]] = onnx.Mul %[[ALPHA]], %x : tensor<3xf16> loc("act"("Swish"))
// CHECK-NEXT: %[[SIGMOID:.*]] = onnx.Sigmoid %[[SCALED]]
// CHECK-NEXT: %y = onnx.Mul %x, %[[SIGMOID]] : tensor<3xf16> loc("act"("Swish"))
%x = onnx.input {tensor = "x"} : tensor<3xf16>
%y = onnx.Swish %x {alpha = 0.25} : !onnx.unknown loc("act"("Swish"))
onnx.output %y {tensor = "y"}

// -----

// An op with neither a rule nor a body stays, for the host. An ai.graphcore op gets its type.
// CHECK:      onnx.NonZero %x : tensor<1x?xi64>
// CHECK-NEXT: onnx.graphcore %x {op_type = "IdentityLoss"} : tensor<f32>
%x = onnx.input {tensor = "x"} : tensor<3xf32>
%where = onnx.NonZero %x : !onnx.unknown
%loss = onnx.graphcore %x {op_type = "IdentityLoss"} : !onnx.unknown
onnx.output %where {tensor = "where"}
onnx.output %loss {tensor = "loss"}
