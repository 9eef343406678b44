// RUN: ipuc-opt %s --split-input-file --verify-diagnostics | filecheck %s

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 1471>
// CHECK: tile 1472 is out of range for 1472 tiles

// -----

%x = vertex.input {tensor = "x", shape = [4], addresses = [0, 8]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: expected 1 addresses, not 2

// -----

%x = vertex.input {tensor = "x", shape = [4], addresses = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: addresses must be multiples of 8

// -----

%x = vertex.input {tensor = "x", shape = [5]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: an input of [5] cannot fill a 4xf32

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%p = vertex.run "popops::Reduce<add,float,float>" {axes = [-1]}(%x) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>
vertex.output %p {tensor = "p"}
// CHECK: partials must be reduced first

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
vertex.output %x {tensor = "y", views = [slice [0] [2] [1]]}
// CHECK: the host cannot slice or broadcast an output

// -----

%c = vertex.constant {value = dense<3xf32, 1.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: a 3xf32 cannot fill a 4xf32

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = "vertex.exchange"(%x) <{pieces = #vertex.pieces<[]>}> : (!vertex.var<4xf32, [g0:2], grid [2] from 0>) -> !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: expected one piece for each source

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.exchange %x : !vertex.var<4xi32, [whole], grid [] from 0>
// CHECK: a 4xf32 cannot fill a 4xi32

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.exchange %x : !vertex.var<4x6xf32, [g0:2, whole], grid [2] from 0>
// CHECK: a piece of [4] does not have 2 axes

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.exchange %x stride [0] : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: a piece's strides must be positive

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.exchange %x at [1] : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: a piece of [4] reaches outside [4]

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%p = vertex.run "popops::Reduce<add,float,float>" {axes = [-1]}(%x) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>
%y = vertex.exchange %p : !vertex.var<2xf32, [whole], grid [] from 0>
// CHECK: partials can only move whole, and stay partials

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.exchange %x {fill = dense<2xf32, 0.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: the fill must be one element

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.exchange %x : !vertex.var<5xf32, [whole], grid [] from 0>
// CHECK: with no fill, the pieces must hold 5 elements, not 4

// -----

%x = vertex.input {tensor = "x", shape = [2]} : !vertex.var<2xf32, [g0:1], grid [2] from 0>
%y = vertex.exchange %x stride [3], %x at [1], %x at [3] stride [2] : !vertex.var<6xf32, [whole], grid [] from 0>
// CHECK: pieces 0 and 2 overlap, and so leave part of the result unwritten

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.run "popops::Map<add,float>"(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: expected 2 operands, not 1

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
vertex.run "popops::Map<neg,float>"(%x)
// CHECK: expected 1 results, not 0

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.run "popops::Map<neg,float>"(%x) : !vertex.var<4xf32, [whole], grid [] from 0>
// CHECK: the result must be !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%y = vertex.run "popops::Iota"() : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: the result must be int32, not float32

// -----

%y = vertex.run "popops::Iota"() : !vertex.var<i32, [], grid [2] from 0>
// CHECK: the result must have 1 axes, not 0

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.run "popops::Map<neg,half>"(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: operand 0 must be float16, not float32

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%z = vertex.input {tensor = "z", shape = [4]} : !vertex.var<4xf32, [whole], grid [] from 0>
%y = vertex.run "popops::Map<add,float>"(%x, %z) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: operand 1 is not on the tiles of operand 0

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%z = vertex.input {tensor = "z", shape = [4]} : !vertex.var<4xf32, [g0:3], grid [2] from 0>
%y = vertex.run "popops::Map<add,float>"(%x, %z) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: axis 0 of operand 1 must be 4 elements on g0 in blocks of 2, not 4 elements on g0 in blocks of 3

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%z = vertex.input {tensor = "z", shape = [1]} : !vertex.var<1xf32, [whole block 2], grid [2] from 0>
%y = vertex.run "popops::Map<add,float>"(%x, %z) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: axis 0 of operand 1 must be one element

// -----

%x = vertex.input {tensor = "x", shape = [4, 1]} : !vertex.var<4x1xf32, [g0:2, whole], grid [2] from 0>
%z = vertex.input {tensor = "z", shape = [1, 4]} : !vertex.var<1x4xf32, [whole, g0:2], grid [2] from 0>
%y = vertex.run "popops::Map<add,float>"(%x, %z) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: two indices are split over one grid axis

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0 step 2 block 3], grid [2] from 0>
%y = vertex.run "popops::Map<neg,float>"(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: axis 0 of operand 0 cannot have a halo

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.run "popnn::Softmax<float>" {axis = -1}(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: each tile must hold all of index i0

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%p = vertex.run "popops::Reduce<add,float,float>" {axes = [-1]}(%x) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>
%y = vertex.run "popops::Map<neg,float>"(%p) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>
// CHECK: only a Reduce with add may read these partials

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%p = vertex.run "popops::Reduce<add,float,float>" {axes = [-1]}(%x) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>
%y = vertex.run "popops::Reduce<add,float,float>" {axes = []}(%p) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>
// CHECK: a partial axis must be reduced

// -----

%x = vertex.input {tensor = "x", shape = [1, 2, 1]} : !vertex.var<1x2x1xf32, [whole, whole, whole], grid [2] from 0>
%y = vertex.run "popnn::Pool<max,float>" {window = {kernel = [3], strides = [1], dilations = [1]}}(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: is shorter than its window of 3

// -----

%x = vertex.input {tensor = "x", shape = [1, 9, 1]} : !vertex.var<1x9x1xf32, [whole, g0:5, whole], grid [2] from 0>
%y = vertex.run "popnn::Pool<max,float>" {window = {kernel = [3], strides = [2], dilations = [1]}}(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: needs a step that the stride 2 divides, not 5

// -----

%x = vertex.input {tensor = "x", shape = [1, 8, 1]} : !vertex.var<1x8x1xf32, [whole, g0:4, whole], grid [2] from 0>
%y = vertex.run "popnn::Pool<max,float>" {window = {kernel = [3], strides = [1], dilations = [1]}}(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: needs blocks of 6 with its halo, not 4

// -----

%x = vertex.input {tensor = "x", shape = [1, 1, 3]} : !vertex.var<1x1x3xf32, [whole, whole, whole], grid [] from 0>
%w = vertex.input {tensor = "w", shape = [1, 3, 8]} : !vertex.var<1x3x8xf32, [whole, whole, whole], grid [] from 0>
%y = vertex.run "poplin::ConvPartialnx1<float,float,true,true,8,2,false>"(%x, %w) : !vertex.var<1x1x1x8xf32, [whole, whole, whole, whole], grid [] from 0>
// CHECK: a tile's input channels must be a multiple of 8, not 3

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.run "popops::Map<neg,float>"(%x) {inplace = 1} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: there is no operand 1 to overwrite

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.run "popops::Cast<float,half>"(%x) {inplace = 0} : !vertex.var<4xf16, [g0:2], grid [2] from 0>
// CHECK: in-place needs equal layouts

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%y = vertex.read %x : tensor<5xf32>
// CHECK: the tensor is a 5xf32, but the variable a 4xf32

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%r = "vertex.loop"(%x) <{count = #ipu.int<-1>}> ({
^bb0(%i: !vertex.var<i32, [], grid [2] from 0>, %c: !vertex.var<4xf32, [g0:2], grid [2] from 0>):
  vertex.yield %c
}) : (!vertex.var<4xf32, [g0:2], grid [2] from 0>) -> !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: the count cannot be negative

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%r = "vertex.loop"(%x) <{count = #ipu.int<3>}> ({
^bb0(%i: !vertex.var<f32, [], grid [] from 0>, %c: !vertex.var<4xf32, [g0:2], grid [2] from 0>):
  vertex.yield %c
}) : (!vertex.var<4xf32, [g0:2], grid [2] from 0>) -> !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: the body's first argument must be an i32 scalar

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%r = "vertex.loop"(%x) <{count = #ipu.int<3>}> ({
^bb0(%i: !vertex.var<i32, [], grid [2] from 0>, %c: !vertex.var<4xf32, [g0:2], grid [2] from 0>):
  vertex.yield %c
}) : (!vertex.var<4xf32, [g0:2], grid [2] from 0>) -> !vertex.var<4xf32, [whole], grid [] from 0>
// CHECK: initial values, arguments, yielded values and results must have equal layouts

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [whole], grid [] from 3>
%a = vertex.run "popops::Map<neg,float>"(%x) : !vertex.var<4xf32, [whole], grid [] from 3>
%b = vertex.run "popops::Map<neg,float>"(%a) {joins = true} : !vertex.var<4xf32, [whole], grid [] from 3>
// CHECK: two runs of this compute set use tile 3

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [whole], grid [] from 3>
%a = vertex.run "popops::Map<neg,float>"(%x) {joins = true} : !vertex.var<4xf32, [whole], grid [] from 3>
// CHECK: only a run that follows another can join it

// -----

%count = vertex.cycle_count : !vertex.var<4xf32, [whole], grid [] from 0>
// CHECK: the counter is two uint32 words on each tile
