// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
// expected-error @below {{the result should be 2x4xf32, not 4xf32}}
%y = ipu.detach %x : tensor<4xf32>

// -----

// expected-error @below {{an extent cannot be negative}}
%y = ipu.init {shape = [-2], dtype = "f32"} : tensor<2xf32>

// -----

%v = ipu.input {tensor = "v", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{cannot split an axis of 4 into [1, 2]}}
%y_a, %y_b = ipu.split %v {axis = 0, sizes = [1, 2]} : tensor<1xf32>, tensor<2xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%v = ipu.input {tensor = "v", shape = [4], dtype = "f32"} : tensor<4xf32>
%s = ipu.input {tensor = "s", shape = [], dtype = "f32"} : tensor<f32>
// expected-error @below {{lhs_scale must be a scalar number, not 4xf32}}
%y = ipu.scaled_add %x, %x, %v, %s : tensor<2x4xf32>

// -----

%s = ipu.input {tensor = "s", shape = [], dtype = "f32"} : tensor<f32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{the operands must have one element type}}
%y = ipu.scaled_add %i, %i, %s, %s : tensor<2xi32>

// -----

%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{the modulus cannot be 0}}
%y = ipu.increment_mod %i {increment = 1.0, modulus = 0.0} : tensor<2xi32>

// -----

%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{2xi32 cannot hold 0.5}}
%y = ipu.increment_mod %i {increment = 0.5, modulus = 3.0} : tensor<2xi32>

// -----

%h = ipu.input {tensor = "h", shape = [2, 4], dtype = "f16"} : tensor<2x4xf16>
%w = ipu.input {tensor = "w", shape = [4, 2], dtype = "f16"} : tensor<4x2xf16>
// expected-error @below {{a product of 2x4xf16 cannot give 2x2xi32}}
%y = ipu.matmul_to %h, %w {to = "i32"} : tensor<2x2xi32>

// -----

%h = ipu.input {tensor = "h", shape = [2, 4], dtype = "f16"} : tensor<2x4xf16>
// expected-error @below {{cannot multiply [2, 4] by [2, 4]}}
%y = ipu.matmul_to %h, %h {to = "f32"} : tensor<2x4xf32>

// -----

%seed = ipu.input {tensor = "seed", shape = [], dtype = "ui64"} : tensor<ui64>
// expected-error @below {{cannot draw 3xf32 between 2.0 and 1.0}}
%y = ipu.random_uniform %seed {low = 2.0, shape = [3]} : tensor<3xf32>

// -----

%s = ipu.input {tensor = "s", shape = [], dtype = "f32"} : tensor<f32>
// expected-error @below {{the seed must be a ui64 scalar, not f32}}
%y = ipu.random_normal %s {shape = [3]} : tensor<3xf32>

// -----

%seed = ipu.input {tensor = "seed", shape = [], dtype = "ui64"} : tensor<ui64>
// expected-error @below {{the scale not negative}}
%y = ipu.random_normal %seed {shape = [3], scale = -1.0} : tensor<3xf32>

// -----

%v = ipu.input {tensor = "v", shape = [4], dtype = "f32"} : tensor<4xf32>
%seed = ipu.input {tensor = "seed", shape = [], dtype = "ui64"} : tensor<ui64>
// expected-error @below {{the ratio must be in [0, 1), not 1.0}}
%y_a, %y_b = ipu.dropout %v, %seed {ratio = 1.0} : tensor<4xf32>, tensor<4xi1>

// -----

%b = ipu.input {tensor = "b", shape = [2], dtype = "i1"} : tensor<2xi1>
// expected-error @below {{sum cannot take 2xi1}}
%y = ipu.reduce_sum %b : tensor<1xi1>

// -----

%b = ipu.input {tensor = "b", shape = [2], dtype = "i1"} : tensor<2xi1>
// expected-error @below {{prod cannot take 2xi1}}
%y = ipu.reduce_prod %b : tensor<1xi1>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
// expected-error @below {{the result should be 2x1xf32, not 2xf32}}
%y = ipu.reduce_max %x {axes = [1]} : tensor<2xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
// expected-error @below {{the result should be 2x1xf32, not 2xf32}}
%y = ipu.reduce_min %x {axes = [1]} : tensor<2xf32>

// -----

%b = ipu.input {tensor = "b", shape = [2], dtype = "i1"} : tensor<2xi1>
// expected-error @below {{mean cannot take 2xi1}}
%y = ipu.reduce_mean %b : tensor<1xi1>

// -----

%b = ipu.input {tensor = "b", shape = [2], dtype = "i1"} : tensor<2xi1>
// expected-error @below {{l1 cannot take 2xi1}}
%y = ipu.reduce_l1 %b : tensor<1xi1>

// -----

%b = ipu.input {tensor = "b", shape = [2], dtype = "i1"} : tensor<2xi1>
// expected-error @below {{l2 cannot take 2xi1}}
%y = ipu.reduce_l2 %b : tensor<1xi1>

// -----

%b = ipu.input {tensor = "b", shape = [2], dtype = "i1"} : tensor<2xi1>
// expected-error @below {{sum_square cannot take 2xi1}}
%y = ipu.reduce_sum_square %b : tensor<1xi1>

// -----

%b = ipu.input {tensor = "b", shape = [2], dtype = "i1"} : tensor<2xi1>
// expected-error @below {{log_sum cannot take 2xi1}}
%y = ipu.reduce_log_sum %b : tensor<1xi1>

// -----

%b = ipu.input {tensor = "b", shape = [2], dtype = "i1"} : tensor<2xi1>
// expected-error @below {{log_sum_exp cannot take 2xi1}}
%y = ipu.reduce_log_sum_exp %b : tensor<1xi1>

// -----

%e = ipu.input {tensor = "e", shape = [0], dtype = "f32"} : tensor<0xf32>
// expected-error @below {{an empty axis has no median}}
%y_a, %y_b = ipu.reduce_median %e : tensor<1xf32>, tensor<1xi32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%v = ipu.input {tensor = "v", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{the channels of [2, 4] do not make 3 groups}}
%y_a, %y_b, %y_c = ipu.group_norm %x, %v, %v {groups = 3, epsilon = 0.5} : tensor<2x4xf32>, tensor<6xf32>, tensor<6xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%v = ipu.input {tensor = "v", shape = [4], dtype = "f32"} : tensor<4xf32>
%s = ipu.input {tensor = "s", shape = [], dtype = "f32"} : tensor<f32>
// expected-error @below {{f32 does not suit 4 channels}}
%y_a, %y_b, %y_c = ipu.group_norm %x, %v, %s {groups = 2, epsilon = 0.5} : tensor<2x4xf32>, tensor<4xf32>, tensor<4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%v = ipu.input {tensor = "v", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{the labels must be integers of shape [2], not 4xf32}}
%y = ipu.nll %x, %v : tensor<f32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{the reduction must be one of sum, mean, none}}
%y = ipu.nll %x, %i {reduction = "max"} : tensor<f32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%h = ipu.input {tensor = "h", shape = [2, 4], dtype = "f16"} : tensor<2x4xf16>
// expected-error @below {{cannot copy 2x4xf16 to a variable of 2x4xf32}}
%y = ipu.copy_var_update %x, %h : tensor<2x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
// expected-error @below {{mean needs a factor}}
%y = ipu.accumulate %x, %x {mode = "mean"} : tensor<2x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%s = ipu.input {tensor = "s", shape = [], dtype = "f32"} : tensor<f32>
// expected-error @below {{add takes no factor}}
%y = ipu.accumulate %x, %x, %s : tensor<2x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%v = ipu.input {tensor = "v", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{2x4xf32 and 4xf32 must have one shape}}
%y = ipu.accumulate %x, %v : tensor<2x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{the update must be [2, 2], not 2x4xf32}}
%y = ipu.sparse_accumulate %x, %x, %i {axis = 1} : tensor<2x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%v = ipu.input {tensor = "v", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{factor must be a scalar number, not 4xf32}}
%y = ipu.accumulator_scale %x, %v : tensor<2x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
// expected-error @below {{the result should be 2x4xf32, not 2x4xf16}}
%y = ipu.accumulator_zero %x : tensor<2x4xf16>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%s = ipu.input {tensor = "s", shape = [], dtype = "f32"} : tensor<f32>
// expected-error @below {{a decay needs the weight}}
%y_a, %y_b = ipu.adam_updater %x, %x, %s, %s, %s, %s, _, %s : tensor<2x4xf32>, tensor<f32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%s = ipu.input {tensor = "s", shape = [], dtype = "f32"} : tensor<f32>
// expected-error @below {{the mode must be one of adam,}}
%y_a, %y_b = ipu.adam_updater %x, %x, %s, %s, %s, %s {mode = "sgd"} : tensor<2x4xf32>, tensor<f32>

// -----

%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{expected floats, not 2xi32}}
%y = ipu.lamb_square %i : tensor<f32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%s = ipu.input {tensor = "s", shape = [], dtype = "f32"} : tensor<f32>
// expected-error @below {{Lamb needs both sums of squares}}
%y = ipu.adam_var_update %x, %x, %s, %s : tensor<2x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%row = ipu.input {tensor = "row", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{expected floats of one shape, not 2x4xf32 and 4xf32}}
%y = ipu.surrogate %x, %row : tensor<2x4xf32>
