// RUN: ipuc-opt %s --split-input-file --parsing-diagnostics | filecheck %s

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf64, [whole], grid [2] from 0>
// CHECK: the tiles cannot hold the type float64

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [], grid [2] from 0>
// CHECK: a layout needs an entry for each axis

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [whole], grid [0] from 0>
// CHECK: a grid cannot be empty

// -----

%x = vertex.input {tensor = "x", shape = [4, 4]} : !vertex.var<4x4xf32, [g0:2, g0:2], grid [2] from 0>
// CHECK: two axes are split over one grid axis

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g1:2], grid [2] from 0>
// CHECK: an axis names no axis of the grid

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0 step 3 block 2], grid [2] from 0>
// CHECK: axis 0 has gaps between its blocks

// -----

%x = vertex.input {tensor = "x", shape = [5]} : !vertex.var<5xf32, [g0:2], grid [2] from 0>
// CHECK: the blocks cover 4 of the 5 on axis 0

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:4], grid [2] from 0>
// CHECK: axis 0 leaves a tile with nothing but padding

// -----

%x = vertex.input {tensor = "x", shape = [2]} : !vertex.var<2xf32, [partial g0:1], grid [2] from 0>
// CHECK: partial axes go with a combiner

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] on [1]>
// CHECK: the grid needs 2 tiles, not 1

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from -1>
// CHECK: a tile number cannot be negative

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [half], grid [2] from 0>
// CHECK: expected `whole` or a grid axis such as g0

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.run "popops::Nothing"(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: there is no codelet 'popops::Nothing'

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.run "popops::Map<neg>"(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: popops::Map takes the template arguments <function,dtype>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.run "popops::Map<nothing,float>"(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: there is no function 'nothing'
