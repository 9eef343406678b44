// RUN: ipuc-opt %s --split-input-file -p onnx-to-ipu | filecheck %s

%c = onnx.input {tensor = "c"} : tensor<i1>
%x = onnx.input {tensor = "x"} : tensor<2xf32>
%y = onnx.If %c {
  %a = onnx.Neg %x : tensor<2xf32>
  onnx.yield %a
} {
  onnx.yield %x
} : tensor<2xf32>
onnx.output %y {tensor = "y"}
// CHECK:      %[[X:.*]] = ipu.input {tensor = "x"
// CHECK-NEXT: ipu.if
// CHECK-NEXT:   ipu.neg{{.*}} %[[X]]
// CHECK:        ipu.yield %[[X]]

// -----

// A fixed count needs no condition, and each row of a scan output is written in its turn.
%n = onnx.Constant {value = dense<i64, 3>} : tensor<i64>
%x = onnx.input {tensor = "x"} : tensor<2xf32>
%y, %rows = onnx.Loop %n, _, %x {
^bb0(%i: tensor<i64>, %go: tensor<i1>, %v: tensor<2xf32>):
  %w = onnx.Add %v, %x : tensor<2xf32>
  onnx.yield %go, %w, %v
} : tensor<2xf32>, tensor<3x2xf32>
onnx.output %rows {tensor = "rows"}
// CHECK: ipu.loop {{.*}} {count = 3}
// CHECK:   ipu.add
// CHECK:   ipu.dynamic_update {{.*}} : tensor<3x2xf32>

// -----

// A count that only a run can tell becomes the condition.
%n = onnx.input {tensor = "n"} : tensor<i64>
%x = onnx.input {tensor = "x"} : tensor<2xf32>
%y = onnx.Loop %n, _, %x {
^bb0(%i: tensor<i64>, %go: tensor<i1>, %v: tensor<2xf32>):
  %w = onnx.Neg %v : tensor<2xf32>
  onnx.yield %go, %w
} : tensor<2xf32>
onnx.output %y {tensor = "y"}
// CHECK: ipu.loop {{.*}} {conditional = true}
