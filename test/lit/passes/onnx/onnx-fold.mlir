// RUN: ipuc-opt %s --split-input-file --print-diagnostics -p onnx-fold | filecheck %s

// Shape arithmetic folds, and decides the types after it. Integers divide towards zero.
// CHECK:      %[[SHAPE:.*]] = onnx.Constant {value = dense<2xi64, [-1, 3]>}
// CHECK-NEXT: onnx.Reshape %x, %[[SHAPE]] : tensor<10x3xf32>
%x = onnx.input {tensor = "x"} : tensor<5x6xf32>
%shape = onnx.Shape %x : !onnx.unknown
%by = onnx.Constant {value = dense<2xi64, [-3, 2]>} : tensor<2xi64>
%target = onnx.Div %shape, %by : !onnx.unknown
%y = onnx.Reshape %x, %target : !onnx.unknown
onnx.output %y {tensor = "y"}

// -----
// Equal shapes share one constant, but not with an op that has attributes.
// CHECK:      %[[FLAT:.*]] = onnx.Constant {value = dense<1xi64, -1>} :
// CHECK-NEXT: onnx.Reshape %x, %[[FLAT]]
// CHECK-NEXT: onnx.Reshape %x, %[[FLAT]]
// CHECK-NEXT: %[[PINNED:.*]] = onnx.Constant {value = dense<1xi64, -1>} attributes {host.pinned}
// CHECK-NEXT: onnx.Reshape %x, %[[PINNED]]
%x = onnx.input {tensor = "x"} : tensor<5x6xf32>
%one = onnx.Constant {value = dense<1xi64, 1>} : tensor<1xi64>
%first = onnx.Neg %one : !onnx.unknown
%a = onnx.Reshape %x, %first : !onnx.unknown
%again = onnx.Constant {value = dense<1xi64, 1>} : tensor<1xi64>
%second = onnx.Neg %again : !onnx.unknown
%b = onnx.Reshape %x, %second : !onnx.unknown
%third = onnx.Neg %again attributes {host.pinned} : !onnx.unknown
%c = onnx.Reshape %x, %third : !onnx.unknown
onnx.output %a {tensor = "a"}
onnx.output %b {tensor = "b"}
onnx.output %c {tensor = "c"}

// -----
// What is large or random stays.
// CHECK: onnx.ConstantOfShape %shape : tensor<64x64xf32>
// CHECK: onnx.RandomUniformLike %shape {dtype = 1} : tensor<2xf32>
%shape = onnx.Constant {value = dense<2xi64, 64>} : tensor<2xi64>
%large = onnx.ConstantOfShape %shape : !onnx.unknown
%random = onnx.RandomUniformLike %shape {dtype = 1} : !onnx.unknown
onnx.output %large {tensor = "large"}
onnx.output %random {tensor = "random"}

// -----
// A large result folds where that takes a host type out of the model.
// CHECK: onnx.Constant {value = dense<64x64xf32
// CHECK-NOT: onnx.Cast
%wide = onnx.Constant {value = dense<64x64xf64, 2.0>} : tensor<64x64xf64>
%root = onnx.Sqrt %wide : !onnx.unknown
%y = onnx.Cast %root {to = 1} : !onnx.unknown
onnx.output %y {tensor = "y"}

// -----
// CHECK-NOT: onnx.If
// CHECK:     onnx.Neg %x : tensor<2xf32>
%x = onnx.input {tensor = "x"} : tensor<2xf32>
%no = onnx.Constant {value = dense<i1, false>} : tensor<i1>
%y = onnx.If %no {
  onnx.yield %x
} {
  %negated = onnx.Neg %x : !onnx.unknown
  onnx.yield %negated
} : !onnx.unknown
onnx.output %y {tensor = "y"}

// -----
// A carried value that grows is open, and its first shape is not baked into the body.
// CHECK: onnx.Shape %{{.*}} : tensor<1xi64>
// CHECK: } : tensor<?xf32>, tensor<100x1xi64>
%x = onnx.input {tensor = "x"} : tensor<2xf32>
%n = onnx.Constant {value = dense<i64, 100>} : tensor<i64>
%y, %shapes = onnx.Loop %n, _, %x {
^body(%i: tensor<i64>, %go: tensor<i1>, %v: !onnx.unknown):
  %longer = onnx.Concat %v, %x {axis = 0} : !onnx.unknown
  %shape = onnx.Shape %v : !onnx.unknown
  onnx.yield %go, %longer, %shape
} : !onnx.unknown, !onnx.unknown
onnx.output %y {tensor = "y"}

// -----
// A short loop of that kind is unrolled.
// CHECK-NOT: onnx.Loop
// CHECK:     {axis = 0} : tensor<4xf32>
// CHECK:     {axis = 0} : tensor<6xf32>
%x = onnx.input {tensor = "x"} : tensor<2xf32>
%n = onnx.Constant {value = dense<i64, 2>} : tensor<i64>
%y = onnx.Loop %n, _, %x {
^body(%i: tensor<i64>, %go: tensor<i1>, %v: !onnx.unknown):
  %longer = onnx.Concat %v, %x {axis = 0} : !onnx.unknown
  onnx.yield %go, %longer
} : !onnx.unknown
onnx.output %y {tensor = "y"}

// -----
// CHECK: node 'flat' (Reshape): cannot reshape 2x3xf32 to 5xf32
%x = onnx.input {tensor = "x"} : tensor<2x3xf32>
%shape = onnx.Constant {value = dense<1xi64, 5>} : tensor<1xi64>
%y = onnx.Reshape %x, %shape : !onnx.unknown loc("flat"("Reshape"))
onnx.output %y {tensor = "y"}
