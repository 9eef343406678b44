// RUN: ipuc-opt %s -p cse | filecheck %s --check-prefixes=CHECK,CSE
// RUN: ipuc-opt %s -p dce | filecheck %s --check-prefixes=CHECK,DCE
// RUN: xdsl-opt %s -p canonicalize | filecheck %s --check-prefixes=CHECK,CANON

ipu.remote_buffer {buffer = "b", slots = 1, shape = [4], dtype = "f32"}
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%unread = ipu.input {tensor = "unread", shape = [4], dtype = "f32"} : tensor<4xf32>
%dead = ipu.tanh %x : tensor<4xf32>
// CHECK:      %unread = ipu.input
// CHECK-NOT:  ipu.tanh

%a = ipu.exp %x : tensor<4xf32>
%b = ipu.exp %x : tensor<4xf32>
%sum = ipu.add %a, %b : tensor<4xf32>
%one = ipu.constant {value = dense<f32, 1.0>} : tensor<f32>
%same = ipu.mul %one, %sum : tensor<4xf32>
%square = ipu.reshape %same {shape = [2, 2]} : tensor<2x2xf32>
%flat = ipu.reshape %square {shape = [4]} : tensor<4xf32>
ipu.output %flat {tensor = "y"}
// CSE:        %sum = ipu.add %a, %a
// DCE:        %sum = ipu.add %a, %b
// DCE:        ipu.output %flat
// CANON:      %sum = ipu.add %a, %b
// CANON-NEXT: ipu.output %sum

// Zeros of two signs are different attributes.
%p = ipu.increment_mod %x {increment = 0.0, modulus = 2.0} : tensor<4xf32>
%q = ipu.increment_mod %x {increment = -0.0, modulus = 2.0} : tensor<4xf32>
%pq = ipu.add %p, %q : tensor<4xf32>
ipu.output %pq {tensor = "pq"}
// CHECK:      %pq = ipu.add %p, %q

// Each load advances its stream and each seed is new, so even unused ones stay.
%first = ipu.host_load {stream = "in", shape = [4], dtype = "f32"} : tensor<4xf32>
%second = ipu.host_load {stream = "in", shape = [4], dtype = "f32"} : tensor<4xf32>
%seed = ipu.seed : tensor<ui64>
%again = ipu.seed : tensor<ui64>
// CHECK:      %first = ipu.host_load
// CHECK-NEXT: %second = ipu.host_load
// CHECK-NEXT: %seed = ipu.seed
// CHECK-NEXT: %again = ipu.seed

// Two reads of a buffer are one, unless a store lies between them.
%before = ipu.remote_load {buffer = "b", shape = [4], dtype = "f32"} : tensor<4xf32>
%twin = ipu.remote_load {buffer = "b", shape = [4], dtype = "f32"} : tensor<4xf32>
ipu.remote_store %x {buffer = "b"}
%after = ipu.remote_load {buffer = "b", shape = [4], dtype = "f32"} : tensor<4xf32>
%reads = ipu.concat %before, %twin, %after {axis = 0} : tensor<12xf32>
ipu.output %reads {tensor = "reads"}
// CHECK:      ipu.remote_store
// CSE:        ipu.concat %before, %before, %after
// DCE:        ipu.concat %before, %twin, %after

// A loop or a call has the effects of its body.
%idle = ipu.loop %x {count = 7} {
^bb0(%i: tensor<i32>, %carried: tensor<4xf32>):
  ipu.yield %carried
} : tensor<4xf32>
ipu.loop {count = 2} {
^bb0(%j: tensor<i32>):
  ipu.host_store %x {stream = "out"}
  ipu.yield
}
// CHECK-NOT:  count = 7
// CHECK:      ipu.loop {count = 2}

// A function may not capture %outer, so it keeps its own iota.
%outer = ipu.iota {count = 4} : tensor<4xi32>
ipu.output %outer {tensor = "outer"}
%stores = ipu.function {
  %inner = ipu.iota {count = 4} : tensor<4xi32>
  ipu.host_store %inner {stream = "counts"}
  ipu.yield
} : () -> ()
%pure = ipu.function {
^bb0(%argument: tensor<4xf32>):
  ipu.yield %argument
} : (tensor<4xf32>) -> tensor<4xf32>
ipu.call %stores
ipu.call %stores
%unused = ipu.call %pure, %x : tensor<4xf32>
// CHECK:      ipu.host_store %inner
// CHECK:      ipu.call %stores
// CHECK-NEXT: ipu.call %stores
// CHECK-NOT:  ipu.call
