// RUN: ipuc-opt %s | ipuc-opt | filecheck %s
// RUN: ipuc-opt %s --print-op-generic | ipuc-opt | filecheck %s

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%h = ipu.input {tensor = "h", shape = [2, 4], dtype = "f16"} : tensor<2x4xf16>
%w = ipu.input {tensor = "w", shape = [4, 2], dtype = "f16"} : tensor<4x2xf16>
%v = ipu.input {tensor = "v", shape = [4], dtype = "f32"} : tensor<4xf32>
%s = ipu.input {tensor = "s", shape = [], dtype = "f32"} : tensor<f32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
%seed = ipu.input {tensor = "seed", shape = [], dtype = "ui64"} : tensor<ui64>
%m = ipu.input {tensor = "m", shape = [2, 2], dtype = "f32"} : tensor<2x2xf32>

%detach_result = ipu.detach %x : tensor<2x4xf32>
// CHECK: %detach_result = ipu.detach %x : tensor<2x4xf32>
%init_result = ipu.init {shape = [3], dtype = "f16"} : tensor<3xf16>
// CHECK: %init_result = ipu.init {shape = [3], dtype = "f16"} : tensor<3xf16>
%split_result_a, %split_result_b = ipu.split %x {axis = 1, sizes = [1, 3]} : tensor<2x1xf32>, tensor<2x3xf32>
// CHECK: %split_result_a, %split_result_b = ipu.split %x {axis = 1, sizes = [1, 3]} : tensor<2x1xf32>, tensor<2x3xf32>
%scaled_add_result = ipu.scaled_add %x, %v, %s, %s : tensor<2x4xf32>
// CHECK: %scaled_add_result = ipu.scaled_add %x, %v, %s, %s : tensor<2x4xf32>
%increment_mod_result = ipu.increment_mod %i {increment = 1.0, modulus = 3.0} : tensor<2xi32>
// CHECK: %increment_mod_result = ipu.increment_mod %i {increment = 1.0, modulus = 3.0} : tensor<2xi32>
%matmul_to_result = ipu.matmul_to %h, %w {to = "f32", memory_share = 0.5} : tensor<2x2xf32>
// CHECK: %matmul_to_result = ipu.matmul_to %h, %w {to = "f32", memory_share = 0.5} : tensor<2x2xf32>
%random_uniform_result = ipu.random_uniform %seed {low = -1.0, high = 2.0, shape = [3], dtype = "f16"} : tensor<3xf16>
// CHECK: %random_uniform_result = ipu.random_uniform %seed {low = -1.0, high = 2.0, shape = [3], dtype = "f16"} : tensor<3xf16>
%random_normal_result = ipu.random_normal %seed {mean = 1.0, scale = 2.0, shape = [3]} : tensor<3xf32>
// CHECK: %random_normal_result = ipu.random_normal %seed {mean = 1.0, scale = 2.0, shape = [3]} : tensor<3xf32>
%dropout_result_a, %dropout_result_b = ipu.dropout %x, %seed {ratio = 0.25} : tensor<2x4xf32>, tensor<2x4xi1>
// CHECK: %dropout_result_a, %dropout_result_b = ipu.dropout %x, %seed {ratio = 0.25} : tensor<2x4xf32>, tensor<2x4xi1>
%reduce_sum_result = ipu.reduce_sum %x : tensor<1x1xf32>
// CHECK: %reduce_sum_result = ipu.reduce_sum %x : tensor<1x1xf32>
%reduce_prod_result = ipu.reduce_prod %x {axes = [1]} : tensor<2x1xf32>
// CHECK: %reduce_prod_result = ipu.reduce_prod %x {axes = [1]} : tensor<2x1xf32>
%reduce_max_result = ipu.reduce_max %x {axes = [0], keepdims = false} : tensor<4xf32>
// CHECK: %reduce_max_result = ipu.reduce_max %x {axes = [0], keepdims = false} : tensor<4xf32>
%reduce_min_result = ipu.reduce_min %x : tensor<1x1xf32>
// CHECK: %reduce_min_result = ipu.reduce_min %x : tensor<1x1xf32>
%reduce_mean_result = ipu.reduce_mean %x {axes = [1]} : tensor<2x1xf32>
// CHECK: %reduce_mean_result = ipu.reduce_mean %x {axes = [1]} : tensor<2x1xf32>
%reduce_l1_result = ipu.reduce_l1 %x {axes = [0], keepdims = false} : tensor<4xf32>
// CHECK: %reduce_l1_result = ipu.reduce_l1 %x {axes = [0], keepdims = false} : tensor<4xf32>
%reduce_l2_result = ipu.reduce_l2 %x : tensor<1x1xf32>
// CHECK: %reduce_l2_result = ipu.reduce_l2 %x : tensor<1x1xf32>
%reduce_sum_square_result = ipu.reduce_sum_square %x {axes = [1]} : tensor<2x1xf32>
// CHECK: %reduce_sum_square_result = ipu.reduce_sum_square %x {axes = [1]} : tensor<2x1xf32>
%reduce_log_sum_result = ipu.reduce_log_sum %x {axes = [0], keepdims = false} : tensor<4xf32>
// CHECK: %reduce_log_sum_result = ipu.reduce_log_sum %x {axes = [0], keepdims = false} : tensor<4xf32>
%reduce_log_sum_exp_result = ipu.reduce_log_sum_exp %x : tensor<1x1xf32>
// CHECK: %reduce_log_sum_exp_result = ipu.reduce_log_sum_exp %x : tensor<1x1xf32>
%reduce_median_result_a, %reduce_median_result_b = ipu.reduce_median %x {axes = [1]} : tensor<2x1xf32>, tensor<2x1xi32>
// CHECK: %reduce_median_result_a, %reduce_median_result_b = ipu.reduce_median %x {axes = [1]} : tensor<2x1xf32>, tensor<2x1xi32>
%group_norm_result_a, %group_norm_result_b, %group_norm_result_c = ipu.group_norm %x, %v, %v {groups = 2, epsilon = 0.5} : tensor<2x4xf32>, tensor<4xf32>, tensor<4xf32>
// CHECK: %group_norm_result_a, %group_norm_result_b, %group_norm_result_c = ipu.group_norm %x, %v, %v {groups = 2, epsilon = 0.5} : tensor<2x4xf32>, tensor<4xf32>, tensor<4xf32>
%nll_result = ipu.nll %x, %i {reduction = "none", ignore_index = -100, log_input = true} : tensor<2xf32>
// CHECK: %nll_result = ipu.nll %x, %i {reduction = "none", ignore_index = -100, log_input = true} : tensor<2xf32>
%copy_var_update_result = ipu.copy_var_update %x, %x : tensor<2x4xf32>
// CHECK: %copy_var_update_result = ipu.copy_var_update %x, %x : tensor<2x4xf32>
%accumulate_result = ipu.accumulate %x, %h, %s {mode = "moving_average"} : tensor<2x4xf32>
// CHECK: %accumulate_result = ipu.accumulate %x, %h, %s {mode = "moving_average"} : tensor<2x4xf32>
%sparse_accumulate_result = ipu.sparse_accumulate %x, %m, %i, %s {axis = 1} : tensor<2x4xf32>
// CHECK: %sparse_accumulate_result = ipu.sparse_accumulate %x, %m, %i, %s {axis = 1} : tensor<2x4xf32>
%accumulator_scale_result = ipu.accumulator_scale %x, %s : tensor<2x4xf32>
// CHECK: %accumulator_scale_result = ipu.accumulator_scale %x, %s : tensor<2x4xf32>
%accumulator_zero_result = ipu.accumulator_zero %x : tensor<2x4xf32>
// CHECK: %accumulator_zero_result = ipu.accumulator_zero %x : tensor<2x4xf32>
%adam_updater_result_a, %adam_updater_result_b = ipu.adam_updater %x, %x, %s, %s, %s, %s, %h, %s {mode = "lamb"} : tensor<2x4xf16>, tensor<f32>
// CHECK: %adam_updater_result_a, %adam_updater_result_b = ipu.adam_updater %x, %x, %s, %s, %s, %s, %h, %s {mode = "lamb"} : tensor<2x4xf16>, tensor<f32>
%lamb_square_result = ipu.lamb_square %h : tensor<f32>
// CHECK: %lamb_square_result = ipu.lamb_square %h : tensor<f32>
%adam_var_update_result = ipu.adam_var_update %x, %h, %s, %s, %s, %s : tensor<2x4xf32>
// CHECK: %adam_var_update_result = ipu.adam_var_update %x, %h, %s, %s, %s, %s : tensor<2x4xf32>
