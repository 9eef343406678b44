// RUN: ipuc-opt %s --split-input-file --print-diagnostics -p onnx-to-ipu | filecheck %s

%x = onnx.input {tensor = "x"} : tensor<1x2x5xf32>
%w = onnx.parameter {tensor = "w", value = dense<4x2x3xf32, 0.5>} : tensor<4x2x3xf32>
%y = onnx.Conv %x, %w {auto_pad = "SAME_LOWER", strides = [3]} : tensor<1x4x2xf32> loc("stem"("Conv"))
onnx.output %y {tensor = "y"}
// CHECK: ipu.input {tensor = "x"
// CHECK-NEXT: ipu.parameter {tensor = "w"
// CHECK-NEXT: ipu.pad {{.*}} {before = [0, 0, 1], after = [0, 0, 0]{{.*}} loc("stem"("Conv"))
// CHECK-NEXT: ipu.conv {{.*}} {strides = [3], dilations = [1]} : tensor<1x4x2xf32> loc("stem"("Conv"))
// CHECK-NEXT: ipu.output

// -----

// One message lists each culprit, and no node that merely follows one.
%x = onnx.input {tensor = "x"} : tensor<4xf32>
%shape = onnx.input {tensor = "shape"} : tensor<2xi64>
%wide = onnx.input {tensor = "wide"} : tensor<4xf64>
%a = onnx.NonZero %x : tensor<1x?xi64> loc("find"("NonZero"))
%b = onnx.Neg %a : tensor<1x?xi64> loc("follower"("Neg"))
%c = onnx.Shape %b : tensor<2xi64> loc("follower"("Shape"))
%d = onnx.Abs %c : tensor<2xi64> loc("follower"("Abs"))
%e = onnx.Expand %x, %d : tensor<?x4xf32> loc("follower"("Expand"))
%f = onnx.Reshape %x, %shape : tensor<2x2xf32> loc("fold"("Reshape"))
%g = onnx.Exp %wide : tensor<4xf64> loc("grow"("Exp"))
onnx.output %e {tensor = "e"}
onnx.output %g {tensor = "g"}
// CHECK: the tiles cannot run this model:
// CHECK-NEXT: input 'wide': the tiles cannot hold the type f64
// CHECK-NEXT: node 'find' (NonZero): there is no lowering of this op to the tiles
// CHECK-NEXT: node 'fold' (Reshape): its operand 'shape' is known only at run time
// CHECK-NEXT: node 'grow' (Exp): the tiles cannot hold the type f64
// CHECK-NEXT: -----

// -----

%x = onnx.input {tensor = "x"} : tensor<4xf32>
%y = onnx.Relu %x : tensor<5xf32> loc("act"("Relu"))
onnx.output %y {tensor = "y"}
// CHECK: node 'act' (Relu): its operands and attributes give 4xf32, not the declared 5xf32

// -----

// A rule's own reason joins the list.
%x = onnx.input {tensor = "x"} : tensor<2xi32>
%scales = onnx.Constant {value = dense<1xf32, 2.0>} : tensor<1xf32>
%y = onnx.Resize %x, _, %scales {mode = "linear"} : tensor<4xi32> loc("grow"("Resize"))
onnx.output %y {tensor = "y"}
// CHECK:      the tiles cannot run this model:
// CHECK-NEXT: node 'grow' (Resize): interpolating int32 exactly takes float64
