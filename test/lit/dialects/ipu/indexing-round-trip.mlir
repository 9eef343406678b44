// RUN: ipuc-opt %s | ipuc-opt | filecheck %s
// RUN: ipuc-opt %s --print-op-generic | ipuc-opt | filecheck %s

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
%seed = ipu.input {tensor = "seed", shape = [], dtype = "ui64"} : tensor<ui64>
%scattered = ipu.scatter %x, %i, %x {axis = 0, combiner = "add", drop_out_of_range = true} : tensor<2x3xf32>
// CHECK: %scattered = ipu.scatter %x, %i, %x {axis = 0, combiner = "add", drop_out_of_range = true} : tensor<2x3xf32>
%window = ipu.dynamic_slice %x, %i {axes = [0, 1], sizes = [1, 2]} : tensor<1x2xf32>
// CHECK: %window = ipu.dynamic_slice %x, %i {axes = [0, 1], sizes = [1, 2]} : tensor<1x2xf32>
%updated = ipu.dynamic_update %x, %i, %window {axes = [0, 1]} : tensor<2x3xf32>
// CHECK: %updated = ipu.dynamic_update %x, %i, %window {axes = [0, 1]} : tensor<2x3xf32>
%top, %from = ipu.sort %x {axis = 1, descending = true, count = 2} : tensor<2x2xf32>, tensor<2x2xi32>
// CHECK: %top, %from = ipu.sort %x {axis = 1, descending = true, count = 2} : tensor<2x2xf32>, tensor<2x2xi32>
%scan = ipu.cumulate %x {axis = 1, combiner = "max"} : tensor<2x3xf32>
// CHECK: %scan = ipu.cumulate %x {axis = 1, combiner = "max"} : tensor<2x3xf32>
%noise = ipu.random %seed {shape = [2, 3], distribution = "normal"} : tensor<2x3xf32>
// CHECK: %noise = ipu.random %seed {shape = [2, 3], distribution = "normal"} : tensor<2x3xf32>
%dropped = ipu.drop %x, %seed {ratio = 0.5, scale = 2.0} : tensor<2x3xf32>
// CHECK: %dropped = ipu.drop %x, %seed {ratio = 0.5, scale = 2.0} : tensor<2x3xf32>
%rounded = ipu.stochastic_cast %x, %seed {to = "bf16", salt = 3} : tensor<2x3xbf16>
// CHECK: %rounded = ipu.stochastic_cast %x, %seed {to = "bf16", salt = 3} : tensor<2x3xbf16>
%bits = ipu.bit_cast %x {to = "i32"} : tensor<2x3xi32>
// CHECK: %bits = ipu.bit_cast %x {to = "i32"} : tensor<2x3xi32>
