// RUN: ipuc-opt %s --split-input-file -p 'ipu-differentiate{loss="loss" gradients="x"}' | filecheck %s

%x = ipu.input {tensor = "x", shape = [], dtype = "f32"} : tensor<f32>
%loss = ipu.loop %x {count = 3} {
^bb0(%i: tensor<i32>, %v: tensor<f32>):
  %next = ipu.sin %v : tensor<f32>
  ipu.yield %next
} : tensor<f32>
ipu.output %loss {tensor = "loss"}

// The forward loop records what it carries, and a second loop reads the record from its end.
// CHECK:      %loss, %[[RECORD:.*]] = ipu.loop %x, %{{.*}} {count = 3}
// CHECK:        ipu.dynamic_update {{.*}} : tensor<3xf32>
// CHECK-NEXT:   ipu.sin
// CHECK:      %[[DX:.*]] = ipu.loop %{{.*}} {count = 3}
// CHECK:        %[[LAST:.*]] = ipu.constant {value = dense<i32, 2>}
// CHECK-NEXT:   ipu.sub %[[LAST]],
// CHECK:        ipu.dynamic_slice %[[RECORD]],
// CHECK:        %[[SLOPE:.*]] = ipu.cos
// CHECK-NEXT:   ipu.mul %{{.*}}, %[[SLOPE]]
// CHECK:      ipu.output %[[DX]] {tensor = "Gradient___x"}

// -----

%x = ipu.input {tensor = "x", shape = [], dtype = "f32"} : tensor<f32>
%c = ipu.input {tensor = "c", shape = [], dtype = "i1"} : tensor<i1>
%loss = ipu.if %c {
  %e = ipu.exp %x : tensor<f32>
  ipu.yield %e
} {
  %one = ipu.constant {value = dense<f32, 1.0>} : tensor<f32>
  ipu.yield %one
} : tensor<f32>
ipu.output %loss {tensor = "loss"}

// A second branch on the same condition computes the exponential again. Its other side gives zero.
// CHECK:      %loss = ipu.if %c
// CHECK:      %[[DX:.*]] = ipu.if %c
// CHECK-NEXT:   %[[AGAIN:.*]] = ipu.exp %x
// CHECK-NEXT:   ipu.mul %{{.*}}, %[[AGAIN]]
// CHECK:      } {
// CHECK-NEXT:   %[[ZERO:.*]] = ipu.constant {value = dense<f32, 0.0>}
// CHECK-NEXT:   ipu.yield %[[ZERO]]
// CHECK:      ipu.output %[[DX]] {tensor = "Gradient___x"}
