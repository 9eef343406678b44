// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{tile 1472 is out of range for 1472 tiles}}
%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 1471>

// -----

// expected-error @below {{expected 1 addresses, not 2}}
%x = vertex.input {tensor = "x", shape = [4], addresses = [0, 8]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

// expected-error @below {{addresses must be multiples of 8}}
%x = vertex.input {tensor = "x", shape = [4], addresses = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

// expected-error @below {{an input of [5] cannot fill a 4xf32}}
%x = vertex.input {tensor = "x", shape = [5]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%p = vertex.run "popops::Reduce<add,float,float>" {axes = [-1]}(%x) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>
// expected-error @below {{partials must be reduced first}}
vertex.output %p {tensor = "p"}

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{the host cannot slice or broadcast an output}}
vertex.output %x {tensor = "y", views = [slice [0] [2] [1]]}

// -----

// expected-error @below {{a 3xf32 cannot fill a 4xf32}}
%c = vertex.constant {value = dense<3xf32, 1.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{expected one piece for each source}}
%y = "vertex.exchange"(%x) <{pieces = #vertex.pieces<[]>}> : (!vertex.var<4xf32, [g0:2], grid [2] from 0>) -> !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{a 4xf32 cannot fill a 4xi32}}
%y = vertex.exchange %x : !vertex.var<4xi32, [whole], grid [] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{a piece of [4] does not have 2 axes}}
%y = vertex.exchange %x : !vertex.var<4x6xf32, [g0:2, whole], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{a piece's strides must be positive}}
%y = vertex.exchange %x stride [0] : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{a piece of [4] reaches outside [4]}}
%y = vertex.exchange %x at [1] : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%p = vertex.run "popops::Reduce<add,float,float>" {axes = [-1]}(%x) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>
// expected-error @below {{partials can only move whole, and stay partials}}
%y = vertex.exchange %p : !vertex.var<2xf32, [whole], grid [] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{the fill must be one element}}
%y = vertex.exchange %x {fill = dense<2xf32, 0.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{with no fill, the pieces must hold 5 elements, not 4}}
%y = vertex.exchange %x : !vertex.var<5xf32, [whole], grid [] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [2]} : !vertex.var<2xf32, [g0:1], grid [2] from 0>
// expected-error @below {{pieces 0 and 2 overlap, and so leave part of the result unwritten}}
%y = vertex.exchange %x stride [3], %x at [1], %x at [3] stride [2] : !vertex.var<6xf32, [whole], grid [] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{expected 2 operands, not 1}}
%y = vertex.run "popops::Map<add,float>"(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{expected 1 results, not 0}}
vertex.run "popops::Map<neg,float>"(%x)

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{the result must be !vertex.var<4xf32, [g0:2], grid [2] from 0>}}
%y = vertex.run "popops::Map<neg,float>"(%x) : !vertex.var<4xf32, [whole], grid [] from 0>

// -----

// expected-error @below {{the result must be int32, not float32}}
%y = vertex.run "popops::Iota"() : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

// expected-error @below {{the result must have 1 axes, not 0}}
%y = vertex.run "popops::Iota"() : !vertex.var<i32, [], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{operand 0 must be float16, not float32}}
%y = vertex.run "popops::Map<neg,half>"(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%z = vertex.input {tensor = "z", shape = [4]} : !vertex.var<4xf32, [whole], grid [] from 0>
// expected-error @below {{operand 1 is not on the tiles of operand 0}}
%y = vertex.run "popops::Map<add,float>"(%x, %z) : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%z = vertex.input {tensor = "z", shape = [4]} : !vertex.var<4xf32, [g0:3], grid [2] from 0>
// expected-error @below {{axis 0 of operand 1 must be 4 elements on g0 in blocks of 2, not 4 elements on g0 in blocks of 3}}
%y = vertex.run "popops::Map<add,float>"(%x, %z) : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%z = vertex.input {tensor = "z", shape = [1]} : !vertex.var<1xf32, [whole block 2], grid [2] from 0>
// expected-error @below {{axis 0 of operand 1 must be one element}}
%y = vertex.run "popops::Map<add,float>"(%x, %z) : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4, 1]} : !vertex.var<4x1xf32, [g0:2, whole], grid [2] from 0>
%z = vertex.input {tensor = "z", shape = [1, 4]} : !vertex.var<1x4xf32, [whole, g0:2], grid [2] from 0>
// expected-error @below {{two indices are split over one grid axis}}
%y = vertex.run "popops::Map<add,float>"(%x, %z) : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0 step 2 block 3], grid [2] from 0>
// expected-error @below {{axis 0 of operand 0 cannot have a halo}}
%y = vertex.run "popops::Map<neg,float>"(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{each tile must hold all of index i0}}
%y = vertex.run "popnn::Softmax<float>" {axis = -1}(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%p = vertex.run "popops::Reduce<add,float,float>" {axes = [-1]}(%x) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>
// expected-error @below {{only a Reduce with add may read these partials}}
%y = vertex.run "popops::Map<neg,float>"(%p) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%p = vertex.run "popops::Reduce<add,float,float>" {axes = [-1]}(%x) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>
// expected-error @below {{a partial axis must be reduced}}
%y = vertex.run "popops::Reduce<add,float,float>" {axes = []}(%p) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [1, 2, 1]} : !vertex.var<1x2x1xf32, [whole, whole, whole], grid [2] from 0>
// expected-error @below {{is shorter than its window of 3}}
%y = vertex.run "popnn::Pool<max,float>" {window = {kernel = [3], strides = [1], dilations = [1]}}(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [1, 9, 1]} : !vertex.var<1x9x1xf32, [whole, g0:5, whole], grid [2] from 0>
// expected-error @below {{needs a step that the stride 2 divides, not 5}}
%y = vertex.run "popnn::Pool<max,float>" {window = {kernel = [3], strides = [2], dilations = [1]}}(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [1, 8, 1]} : !vertex.var<1x8x1xf32, [whole, g0:4, whole], grid [2] from 0>
// expected-error @below {{needs blocks of 6 with its halo, not 4}}
%y = vertex.run "popnn::Pool<max,float>" {window = {kernel = [3], strides = [1], dilations = [1]}}(%x) : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [1, 1, 3]} : !vertex.var<1x1x3xf32, [whole, whole, whole], grid [] from 0>
%w = vertex.input {tensor = "w", shape = [1, 3, 8]} : !vertex.var<1x3x8xf32, [whole, whole, whole], grid [] from 0>
// expected-error @below {{a tile's input channels must be a multiple of 8, not 3}}
%y = vertex.run "poplin::ConvPartialnx1<float,float,true,true,8,2,false>"(%x, %w) : !vertex.var<1x1x1x8xf32, [whole, whole, whole, whole], grid [] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{there is no operand 1 to overwrite}}
%y = vertex.run "popops::Map<neg,float>"(%x) {inplace = 1} : !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{in-place needs equal layouts}}
%y = vertex.run "popops::Cast<float,half>"(%x) {inplace = 0} : !vertex.var<4xf16, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{the tensor is a 5xf32, but the variable a 4xf32}}
%y = vertex.read %x : tensor<5xf32>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{the count cannot be negative}}
%r = "vertex.loop"(%x) <{count = #ipu.int<-1>}> ({
^bb0(%i: !vertex.var<i32, [], grid [2] from 0>, %c: !vertex.var<4xf32, [g0:2], grid [2] from 0>):
  vertex.yield %c
}) : (!vertex.var<4xf32, [g0:2], grid [2] from 0>) -> !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{the body's first argument must be an i32 scalar}}
%r = "vertex.loop"(%x) <{count = #ipu.int<3>}> ({
^bb0(%i: !vertex.var<f32, [], grid [] from 0>, %c: !vertex.var<4xf32, [g0:2], grid [2] from 0>):
  vertex.yield %c
}) : (!vertex.var<4xf32, [g0:2], grid [2] from 0>) -> !vertex.var<4xf32, [g0:2], grid [2] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{initial values, arguments, yielded values and results must have equal layouts}}
%r = "vertex.loop"(%x) <{count = #ipu.int<3>}> ({
^bb0(%i: !vertex.var<i32, [], grid [2] from 0>, %c: !vertex.var<4xf32, [g0:2], grid [2] from 0>):
  vertex.yield %c
}) : (!vertex.var<4xf32, [g0:2], grid [2] from 0>) -> !vertex.var<4xf32, [whole], grid [] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [whole], grid [] from 3>
// expected-error @below {{two runs of this compute set use tile 3}}
%a = vertex.run "popops::Map<neg,float>"(%x) : !vertex.var<4xf32, [whole], grid [] from 3>
%b = vertex.run "popops::Map<neg,float>"(%a) {joins = true} : !vertex.var<4xf32, [whole], grid [] from 3>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [whole], grid [] from 3>
// expected-error @below {{only a run that follows another can join it}}
%a = vertex.run "popops::Map<neg,float>"(%x) {joins = true} : !vertex.var<4xf32, [whole], grid [] from 3>

// -----

// expected-error @below {{the counter is two uint32 words on each tile}}
%count = vertex.cycle_count : !vertex.var<4xf32, [whole], grid [] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{the rows must be from 0 to 3}}
%y = vertex.exchange %x {rows = dense<2xi32, [-1, 0]>, axis = 0} : !vertex.var<2xf32, [whole], grid [] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{rows go with an axis}}
%y = vertex.exchange %x {rows = dense<2xi32, [1, 0]>} : !vertex.var<2xf32, [whole], grid [] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{the rows make a 3xf32, not a 2xf32}}
%y = vertex.exchange %x {rows = dense<3xi32, [1, 0, 1]>, axis = 0} : !vertex.var<2xf32, [whole], grid [] from 0>

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// expected-error @below {{the rows must be a list of i32}}
%y = vertex.exchange %x {rows = dense<2xi32, absent>, axis = 0} : !vertex.var<2xf32, [whole], grid [] from 0>
