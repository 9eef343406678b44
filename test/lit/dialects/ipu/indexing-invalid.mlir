// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{the updates must be 2x2xf32, not 2x3xf32}}
%y = ipu.scatter %x, %i, %x {axis = 1} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{axis 0 has no room for a window of 3}}
%y = ipu.dynamic_slice %x, %i {axes = [0, 1], sizes = [3, 3]} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{the starts must be a vector of 1 integers, not 2xi32}}
%y = ipu.dynamic_update %x, %i, %x {axes = [0]} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{cannot keep 4 of 3 elements}}
%y, %z = ipu.sort %x {axis = 1, count = 4} : tensor<2x3xf32>, tensor<2x3xi32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{the combiner must be one of add, mul, max, min}}
%y = ipu.cumulate %x {axis = 1, combiner = "sub"} : tensor<2x3xf32>

// -----

%i = ipu.input {tensor = "i", shape = [2], dtype = "i32"} : tensor<2xi32>
// expected-error @below {{the seed must be a uint64 scalar, not 2xi32}}
%y = ipu.random %i {shape = [2, 3]} : tensor<2x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// expected-error @below {{float32 and int8 differ in size}}
%y = ipu.bit_cast %x {to = "i8"} : tensor<2x3xi8>
