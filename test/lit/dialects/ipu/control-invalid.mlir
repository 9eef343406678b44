// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{a loop needs a count or a condition}}
%y = ipu.loop %x {} {
^bb0(%i: tensor<i32>, %v: tensor<4xf32>):
  ipu.yield %v
} : tensor<4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{the condition must be (i1), not (4xf32)}}
%y = ipu.loop %x {conditional = true} {
^bb0(%i: tensor<i32>, %v: tensor<4xf32>):
  ipu.yield %v
} : tensor<4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{what the body yields must be (4xf32), not (i32)}}
%y = ipu.loop %x {count = 1} {
^bb0(%i: tensor<i32>, %v: tensor<4xf32>):
  ipu.yield %i
} : tensor<4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{ipu.if: the condition must be (i1)}}
ipu.if %x {
  ipu.yield
} {
  ipu.yield
}

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{a function cannot capture a tensor}}
%f = ipu.function {
^bb0(%a: tensor<4xf32>):
  ipu.yield %x
} : (tensor<4xf32>) -> tensor<4xf32>

// -----

%f = ipu.function {
^bb0(%a: tensor<4xf32>):
  ipu.yield %a
} : (tensor<4xf32>) -> tensor<4xf32>
// expected-error @below {{the arguments must be (4xf32), not ()}}
%y = ipu.call %f : tensor<4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{the operand must be an ipu.function}}
ipu.remote_code_load %x

// -----

// expected-error @below {{the result should be 4xf32, not 3xf32}}
%x = ipu.host_load {stream = "s", shape = [4], dtype = "f32"} : tensor<3xf32>

// -----

%f = ipu.function {
^bb0(%a: tensor<4xf32>):
  ipu.yield %a
} : (tensor<4xf32>) -> tensor<4xf32>
// expected-error @below {{expected a tensor with a static shape}}
ipu.host_store %f {stream = "s"}

// -----

// expected-error @below {{a remote buffer needs at least one slot}}
ipu.remote_buffer {buffer = "b", slots = 0, shape = [3], dtype = "f32"}

// -----

// expected-error @below {{no remote buffer 'b' is declared}}
%x = ipu.remote_load {buffer = "b", shape = [4], dtype = "f32"} : tensor<4xf32>

// -----

ipu.remote_buffer {buffer = "b", slots = 2, shape = [3], dtype = "f32"}
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{the remote buffer 'b' holds 3xf32, not 4xf32}}
ipu.remote_store %x {buffer = "b"}

// -----

ipu.remote_buffer {buffer = "b", slots = 2, shape = [3], dtype = "f32"}
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{the offset must be an integer scalar}}
ipu.remote_store %x, %x {buffer = "b"}

// -----

// expected-error @below {{ipu.parameter: the result should be 4xf32}}
%w = ipu.parameter {tensor = "w", value = dense<4xf32, 1.0>} : tensor<5xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{only a parameter can be assigned}}
ipu.assign %x, %x

// -----

%w = ipu.parameter {tensor = "w", value = dense<4xf32, 1.0>} : tensor<4xf32>
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{a parameter can be assigned only once}}
ipu.assign %w, %x
ipu.assign %w, %x

// -----

// expected-error @below {{the salt cannot be negative}}
%s = ipu.seed {salt = -1} : tensor<ui64>
