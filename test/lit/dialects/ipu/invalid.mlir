// RUN: ipuc-opt %s --split-input-file --verify-diagnostics | filecheck %s

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.exp %x : tensor<3x2xf32>
// CHECK: the result should be 2x3xf32, not 3x2xf32

// -----

%x = ipu.input {tensor = "x", shape = [2], dtype = "f64"} : tensor<2xf64>
// CHECK: the tiles cannot hold a tensor of 2xf64

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.exp %x : tensor<?x3xf32>
// CHECK: expected a tensor with a static shape

// -----

%y = ipu.iota {count = -1} : tensor<0xi32>
// CHECK: cannot count to -1 in int32

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.add %x : tensor<2x3xf32>
// CHECK: expected 2 operands, not 1

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
%y = ipu.add %x, %i : tensor<2x3xf32>
// CHECK: add cannot take 2x3xf32 and 2xi32

// -----

%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
%y = ipu.exp %i : tensor<2x3xf32>
// CHECK: exp cannot take 2xi32

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%z = ipu.input {tensor = "z", shape = [2], dtype = "f32"} : tensor<2xf32>
%y = ipu.add %x, %z : tensor<2x3xf32>
// CHECK: the shapes [2, 3] and [2] do not broadcast

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.reshape %x {shape = [5]} : tensor<2x3xf32>
// CHECK: cannot reshape [2, 3] to [5]

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.transpose %x {perm = [0, 0]} : tensor<2x3xf32>
// CHECK: [0, 0] is not a permutation of 2 axes

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.slice %x {starts = [0], stops = [1], steps = [1]} : tensor<2x3xf32>
// CHECK: a slice of [2, 3] needs bounds for each axis

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.slice %x {starts = [0, 0], stops = [2, 4], steps = [1, 1]} : tensor<2x3xf32>
// CHECK: 0:4:1 is not a forward slice of 3 elements

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.flip %x {axes = [1, 0]} : tensor<2x3xf32>
// CHECK: [1, 0] are not distinct, ascending axes

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.broadcast %x {shape = [2, 6]} : tensor<2x3xf32>
// CHECK: cannot broadcast [2, 3] to [2, 6]

// -----

%y = ipu.concat {axis = 0} : tensor<2x3xf32>
// CHECK: there is nothing to concatenate

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
%y = ipu.concat %x, %i {axis = 0} : tensor<2x3xf32>
// CHECK: the operands must have one element type

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.concat %x, %x {axis = 2} : tensor<2x3xf32>
// CHECK: axis 2 is out of range for a tensor of rank 2

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%z = ipu.input {tensor = "z", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%y = ipu.concat %x, %z {axis = 0} : tensor<2x3xf32>
// CHECK: cannot join [2, 3] and [2, 4] on axis 0

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.pad %x {before = [0], after = [0, 0], strides = [1, 1], fill = dense<f32, 0.0>} : tensor<2x3xf32>
// CHECK: padding needs an entry for each axis

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.pad %x {before = [-1, 0], after = [0, 0], strides = [1, 1], fill = dense<f32, 0.0>} : tensor<2x3xf32>
// CHECK: padding cannot be negative

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.pad %x {before = [0, 0], after = [0, 0], strides = [0, 1], fill = dense<f32, 0.0>} : tensor<2x3xf32>
// CHECK: strides must be positive

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.pad %x {before = [0, 0], after = [0, 0], strides = [1, 1], fill = dense<i32, 0>} : tensor<2x3xf32>
// CHECK: the fill must be a scalar of type float32

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.gather %x, %x {axis = 0} : tensor<2x3xf32>
// CHECK: indices must be integers

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
%y = ipu.gather %x, %i {axis = 0, batch_axes = 1} : tensor<2x3xf32>
// CHECK: [2, 3] and [2] do not share 1 axes before axis 0

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.matmul %x, %x : tensor<2x3xf32>
// CHECK: cannot multiply [2, 3] by [2, 3]

// -----

%b = ipu.input {tensor = "b", shape = [2, 2], dtype = "i1"} : tensor<2x2xi1>
%y = ipu.matmul %b, %b : tensor<2x3xf32>
// CHECK: cannot multiply booleans

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.matmul %x, %x {partials = "i32"} : tensor<2x3xf32>
// CHECK: partials must be f16 or f32

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.matmul %x, %x {memory_share = 1.5} : tensor<2x3xf32>
// CHECK: memory_share must be between 0 and 1

// -----

%x = ipu.input {tensor = "x", shape = [1, 4, 5], dtype = "f32"} : tensor<1x4x5xf32>
%w = ipu.input {tensor = "w", shape = [6, 4, 3], dtype = "f32"} : tensor<6x4x3xf32>
%y = ipu.conv %x, %w {strides = [1], dilations = [1], groups = 2} : tensor<1x6x3xf32>
// CHECK: weights [6, 4, 3] in 2 groups do not suit an input of [1, 4, 5]

// -----

%x = ipu.input {tensor = "x", shape = [1, 4, 5], dtype = "f32"} : tensor<1x4x5xf32>
%w = ipu.input {tensor = "w", shape = [6, 4, 3], dtype = "f32"} : tensor<6x4x3xf32>
%y = ipu.conv %x, %w {strides = [1, 1], dilations = [1]} : tensor<1x6x3xf32>
// CHECK: a window needs a kernel size, a stride and a dilation for each axis

// -----

%x = ipu.input {tensor = "x", shape = [1, 4, 5], dtype = "f32"} : tensor<1x4x5xf32>
%w = ipu.input {tensor = "w", shape = [6, 4, 3], dtype = "f32"} : tensor<6x4x3xf32>
%y = ipu.conv %x, %w {strides = [0], dilations = [1]} : tensor<1x6x3xf32>
// CHECK: kernel sizes, strides and dilations must be positive

// -----

%x = ipu.input {tensor = "x", shape = [1, 4, 5], dtype = "f32"} : tensor<1x4x5xf32>
%w = ipu.input {tensor = "w", shape = [6, 4, 3], dtype = "f32"} : tensor<6x4x3xf32>
%y = ipu.conv %x, %w {strides = [1], dilations = [3]} : tensor<1x6x3xf32>
// CHECK: a window that spans [7] does not fit in the field [5]

// -----

%x = ipu.input {tensor = "x", shape = [1, 4, 5], dtype = "f32"} : tensor<1x4x5xf32>
%y = ipu.pool %x {combiner = "min", kernel = [2], strides = [1], dilations = [1]} : tensor<1x4x4xf32>
// CHECK: the combiner must be max or add

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.pool %x {combiner = "max", kernel = [2], strides = [1], dilations = [1]} : tensor<1x4x4xf32>
// CHECK: expected a batch, channels and a field

// -----

%x = ipu.input {tensor = "x", shape = [1, 4, 5], dtype = "f32"} : tensor<1x4x5xf32>
%y = ipu.pool %x {combiner = "max", kernel = [2, 2], strides = [1, 1], dilations = [1, 1]} : tensor<1x4x4xf32>
// CHECK: a 2-d window cannot slide over [5]

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.reduce %x {combiner = "xor", axes = [0]} : tensor<2x3xf32>
// CHECK: the combiner must be one of add, mul, max, min

// -----

%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
%y = ipu.softmax %i {axis = 0} : tensor<2x3xf32>
// CHECK: expected floats, not 2xi32

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.normalise %x {axis = 2, epsilon = 0.5} : tensor<2x3xf32>
// CHECK: axis 2 is out of range for a tensor of rank 2

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%y = ipu.cast %x {to = "i32"} : tensor<2x3xf16>
// CHECK: the result should be 2x3xi32, not 2x3xf16
