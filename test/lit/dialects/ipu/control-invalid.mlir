// RUN: ipuc-opt %s --split-input-file --verify-diagnostics | filecheck %s

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%y = ipu.loop %x {} {
^bb0(%i: tensor<i32>, %v: tensor<4xf32>):
  ipu.yield %v
} : tensor<4xf32>
// CHECK: a loop needs a count or a condition

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%y = ipu.loop %x {conditional = true} {
^bb0(%i: tensor<i32>, %v: tensor<4xf32>):
  ipu.yield %v
} : tensor<4xf32>
// CHECK: the condition must be (i1), not (4xf32)

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%y = ipu.loop %x {count = 1} {
^bb0(%i: tensor<i32>, %v: tensor<4xf32>):
  ipu.yield %i
} : tensor<4xf32>
// CHECK: what the body yields must be (4xf32), not (i32)

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
ipu.if %x {
  ipu.yield
} {
  ipu.yield
}
// CHECK: ipu.if: the condition must be (i1)

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%f = ipu.function {
^bb0(%a: tensor<4xf32>):
  ipu.yield %x
} : (tensor<4xf32>) -> tensor<4xf32>
// CHECK: a function cannot capture a tensor

// -----

%f = ipu.function {
^bb0(%a: tensor<4xf32>):
  ipu.yield %a
} : (tensor<4xf32>) -> tensor<4xf32>
%y = ipu.call %f : tensor<4xf32>
// CHECK: the arguments must be (4xf32), not ()

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
ipu.remote_code_load %x
// CHECK: the operand must be an ipu.function

// -----

%x = ipu.host_load {stream = "s", shape = [4], dtype = "f32"} : tensor<3xf32>
// CHECK: the result should be 4xf32, not 3xf32

// -----

%f = ipu.function {
^bb0(%a: tensor<4xf32>):
  ipu.yield %a
} : (tensor<4xf32>) -> tensor<4xf32>
ipu.host_store %f {stream = "s"}
// CHECK: expected a tensor with a static shape

// -----

ipu.remote_buffer {buffer = "b", slots = 0, shape = [3], dtype = "f32"}
// CHECK: a remote buffer needs at least one slot

// -----

%x = ipu.remote_load {buffer = "b", shape = [4], dtype = "f32"} : tensor<4xf32>
// CHECK: no remote buffer 'b' is declared

// -----

ipu.remote_buffer {buffer = "b", slots = 2, shape = [3], dtype = "f32"}
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
ipu.remote_store %x {buffer = "b"}
// CHECK: the remote buffer 'b' holds 3xf32, not 4xf32

// -----

ipu.remote_buffer {buffer = "b", slots = 2, shape = [3], dtype = "f32"}
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
ipu.remote_store %x, %x {buffer = "b"}
// CHECK: the offset must be an integer scalar

// -----

%w = ipu.parameter {tensor = "w", value = dense<4xf32, 1.0>} : tensor<5xf32>
// CHECK: ipu.parameter: the result should be 4xf32

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
ipu.assign %x, %x
// CHECK: only a parameter can be assigned

// -----

%w = ipu.parameter {tensor = "w", value = dense<4xf32, 1.0>} : tensor<4xf32>
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
ipu.assign %w, %x
ipu.assign %w, %x
// CHECK: a parameter can be assigned only once

// -----

%s = ipu.seed {salt = -1} : tensor<ui64>
// CHECK: the salt cannot be negative
