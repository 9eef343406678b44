// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{the result should be 2x3xf32, not 3x2xf32}}
%y = ipu.exp %x : tensor<3x2xf32>

// -----

// expected-error @below {{the tiles cannot hold a tensor of 2xf64}}
%x = ipu.input {tensor = "x", shape = [2], dtype = "f64"} : tensor<2xf64>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{expected a tensor with a static shape}}
%y = ipu.exp %x : tensor<?x3xf32>

// -----

// expected-error @below {{cannot count to -1 in int32}}
%y = ipu.iota {count = -1} : tensor<0xi32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{expected 2 operands, not 1}}
%y = ipu.add %x : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{add cannot take 2x3xf32 and 2xi32}}
%y = ipu.add %x, %i : tensor<2x3xf32>

// -----

%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{exp cannot take 2xi32}}
%y = ipu.exp %i : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%z = ipu.input {tensor = "z", shape = [2], dtype = "f32"} : tensor<2xf32>
// expected-error @below {{the shapes [2, 3] and [2] do not broadcast}}
%y = ipu.add %x, %z : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{cannot reshape [2, 3] to [5]}}
%y = ipu.reshape %x {shape = [5]} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{[0, 0] is not a permutation of 2 axes}}
%y = ipu.transpose %x {perm = [0, 0]} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{a slice of [2, 3] needs bounds for each axis}}
%y = ipu.slice %x {starts = [0], stops = [1], steps = [1]} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{0:4:1 is not a forward slice of 3 elements}}
%y = ipu.slice %x {starts = [0, 0], stops = [2, 4], steps = [1, 1]} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{[1, 0] are not distinct, ascending axes}}
%y = ipu.flip %x {axes = [1, 0]} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{cannot broadcast [2, 3] to [2, 6]}}
%y = ipu.broadcast %x {shape = [2, 6]} : tensor<2x3xf32>

// -----

// expected-error @below {{there is nothing to concatenate}}
%y = ipu.concat {axis = 0} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{the operands must have one element type}}
%y = ipu.concat %x, %i {axis = 0} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{axis 2 is out of range for a tensor of rank 2}}
%y = ipu.concat %x, %x {axis = 2} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%z = ipu.input {tensor = "z", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
// expected-error @below {{cannot join [2, 3] and [2, 4] on axis 0}}
%y = ipu.concat %x, %z {axis = 0} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{padding needs an entry for each axis}}
%y = ipu.pad %x {before = [0], after = [0, 0], strides = [1, 1], fill = dense<f32, 0.0>} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{padding cannot be negative}}
%y = ipu.pad %x {before = [-1, 0], after = [0, 0], strides = [1, 1], fill = dense<f32, 0.0>} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{strides must be positive}}
%y = ipu.pad %x {before = [0, 0], after = [0, 0], strides = [0, 1], fill = dense<f32, 0.0>} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{the fill must be a scalar of type float32}}
%y = ipu.pad %x {before = [0, 0], after = [0, 0], strides = [1, 1], fill = dense<i32, 0>} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{indices must be integers}}
%y = ipu.gather %x, %x {axis = 0} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{[2, 3] and [2] do not share 1 axes before axis 0}}
%y = ipu.gather %x, %i {axis = 0, batch_axes = 1} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{cannot multiply [2, 3] by [2, 3]}}
%y = ipu.matmul %x, %x : tensor<2x3xf32>

// -----

%b = ipu.input {tensor = "b", shape = [2, 2], dtype = "i1"} : tensor<2x2xi1>
// expected-error @below {{cannot multiply booleans}}
%y = ipu.matmul %b, %b : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{partials must be f16 or f32}}
%y = ipu.matmul %x, %x {partials = "i32"} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{memory_share must be between 0 and 1}}
%y = ipu.matmul %x, %x {memory_share = 1.5} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [1, 4, 5], dtype = "f32"} : tensor<1x4x5xf32>
%w = ipu.input {tensor = "w", shape = [6, 4, 3], dtype = "f32"} : tensor<6x4x3xf32>
// expected-error @below {{weights [6, 4, 3] in 2 groups do not suit an input of [1, 4, 5]}}
%y = ipu.conv %x, %w {strides = [1], dilations = [1], groups = 2} : tensor<1x6x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [1, 4, 5], dtype = "f32"} : tensor<1x4x5xf32>
%w = ipu.input {tensor = "w", shape = [6, 4, 3], dtype = "f32"} : tensor<6x4x3xf32>
// expected-error @below {{a window needs a kernel size, a stride and a dilation for each axis}}
%y = ipu.conv %x, %w {strides = [1, 1], dilations = [1]} : tensor<1x6x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [1, 4, 5], dtype = "f32"} : tensor<1x4x5xf32>
%w = ipu.input {tensor = "w", shape = [6, 4, 3], dtype = "f32"} : tensor<6x4x3xf32>
// expected-error @below {{kernel sizes, strides and dilations must be positive}}
%y = ipu.conv %x, %w {strides = [0], dilations = [1]} : tensor<1x6x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [1, 4, 5], dtype = "f32"} : tensor<1x4x5xf32>
%w = ipu.input {tensor = "w", shape = [6, 4, 3], dtype = "f32"} : tensor<6x4x3xf32>
// expected-error @below {{a window that spans [7] does not fit in the field [5]}}
%y = ipu.conv %x, %w {strides = [1], dilations = [3]} : tensor<1x6x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [1, 4, 5], dtype = "f32"} : tensor<1x4x5xf32>
// expected-error @below {{the combiner must be max or add}}
%y = ipu.pool %x {combiner = "min", kernel = [2], strides = [1], dilations = [1]} : tensor<1x4x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{expected a batch, channels and a field}}
%y = ipu.pool %x {combiner = "max", kernel = [2], strides = [1], dilations = [1]} : tensor<1x4x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [1, 4, 5], dtype = "f32"} : tensor<1x4x5xf32>
// expected-error @below {{a 2-d window cannot slide over [5]}}
%y = ipu.pool %x {combiner = "max", kernel = [2, 2], strides = [1, 1], dilations = [1, 1]} : tensor<1x4x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{the combiner must be one of add, mul, max, min}}
%y = ipu.reduce %x {combiner = "xor", axes = [0]} : tensor<2x3xf32>

// -----

%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{expected floats, not 2xi32}}
%y = ipu.softmax %i {axis = 0} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{axis 2 is out of range for a tensor of rank 2}}
%y = ipu.normalise %x {axis = 2, epsilon = 0.5} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{the result should be 2x3xi32, not 2x3xf16}}
%y = ipu.cast %x {to = "i32"} : tensor<2x3xf16>
