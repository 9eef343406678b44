// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
// expected-error @below {{tile 1472 is out of range: the tiles are 0 to 1471}}
%y = tile.put %x {tiles = [0, 1472]} : tensor<2x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
// expected-error @below {{does not have one shard for each of 1 tiles}}
%y = tile.put %x {tiles = [0]} : tensor<2x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
// expected-error @below {{an index is out of range}}
%y = tile.gather %x {tiles = [0], indices = [2]} : tensor<1x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
// expected-error @below {{a vertex cannot reduce across tiles}}
%y = tile.map %x {tiles = [0, 3], codelet = "popops::Reduce<add,float,float>" {axes = [-2]}} : tensor<2x4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{the result should be 2x4xf32, not 4xf32}}
%y = tile.replicate %x {tiles = [0, 3]} : tensor<4xf32>

// -----

// expected-error @below {{the distribution must be uniform or normal}}
%y = tile.random {tiles = [0], size = 4, distribution = "poisson"} : tensor<1x4xf32>
