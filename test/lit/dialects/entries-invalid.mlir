// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

builtin.module @a {}
// expected-error @below {{each entry point needs its own name}}
builtin.module {}

// -----

builtin.module @a {}
// expected-error @below {{a module with entry points holds only plain modules}}
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>

// -----

builtin.module @a {}
// expected-error @below {{ipu.target belongs on the module around the entry points}}
builtin.module @b attributes {ipu.target = #ipu.target<{tiles = 2}>} {}

// -----

builtin.module @a {
  %w = ipu.parameter {tensor = "w", value = dense<4xf32, 0.0>} : tensor<4xf32>
}
builtin.module @b {
  // expected-error @below {{the parameter 'w' is declared with different types or values}}
  %w = ipu.parameter {tensor = "w", value = dense<4xf32, 1.0>} : tensor<4xf32>
}

// -----

builtin.module @a {
  %w = vertex.parameter {tensor = "w", shape = [4], value = dense<4xf32, 0.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
}
builtin.module @b {
  // expected-error @below {{the entry points give the parameter 'w' different layouts or IPUs}}
  %w = vertex.parameter {tensor = "w", shape = [4], value = dense<4xf32, 0.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 1>
}

// -----

builtin.module @a {
  %c = vertex.constant {value = dense<4xf32, 1.0>, addresses = [0]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
}
builtin.module @b {
  // expected-error @below {{the entry points give a constant 4xf32 different addresses}}
  %c = vertex.constant {value = dense<4xf32, 1.0>, addresses = [8]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
}

// -----

builtin.module @a {
  %c = vertex.constant {value = dense<4xf32, 1.0>, addresses = [0]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
}
// expected-error @below {{the entry point 'b' leaves no room for a constant 4xf32}}
builtin.module @b {}

// -----

%a = ipu.parameter {tensor = "w", value = dense<4xf32, 0.0>} : tensor<4xf32>
// expected-error @below {{the parameter 'w' is declared with different types or values}}
%b = ipu.parameter {tensor = "w", value = dense<4xf32, 1.0>} : tensor<4xf32>
