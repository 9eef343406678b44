// RUN: ipuc-opt %s -p ipu-decompose | filecheck %s
// RUN: ipuc-opt %s -p ipu-decompose --print-debuginfo | filecheck %s --check-prefix WHERE

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%s = ipu.input {tensor = "s", shape = [], dtype = "f32"} : tensor<f32>

// The variable stays the first operand, so that the update can be in place.
%sum = ipu.accumulate %x, %x, %s {mode = "dampened_add"} : tensor<2x4xf32> loc("momentum")
// CHECK:      %[[STEP:.*]] = ipu.mul %x, %s
// CHECK-NEXT: %sum = ipu.add %x, %[[STEP]]
// WHERE:      ipu.mul {{.*}} loc("momentum")
// WHERE-NEXT: ipu.add {{.*}} loc("momentum")


// Nothing is left of a result that is not used.
%left, %right = ipu.split %sum {axis = 1, sizes = [1, 3]} : tensor<2x1xf32>, tensor<2x3xf32>
ipu.output %right {tensor = "y"}
// CHECK-NEXT: %right = ipu.slice %sum {starts = [0, 1], stops = [2, 4], steps = [1, 1]}
// CHECK-NEXT: ipu.output %right
