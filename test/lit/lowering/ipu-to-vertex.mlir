// RUN: ipuc-opt %s --split-input-file -p ipu-to-vertex | filecheck %s

// Views, a concat and a pad join one exchange.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %a = ipu.input {tensor = "a", shape = [4, 6], dtype = "f32"} : tensor<4x6xf32>
  %b = ipu.input {tensor = "b", shape = [6, 4], dtype = "f32"} : tensor<6x4xf32>
  %t = ipu.transpose %b {perm = [1, 0]} : tensor<4x6xf32>
  %c = ipu.concat %a, %t {axis = 0} : tensor<8x6xf32>
  %y = ipu.pad %c {before = [1, 0], after = [0, 2], strides = [1, 1], fill = dense<f32, -inf>} : tensor<9x8xf32>
  ipu.output %y {tensor = "y"}
}
// CHECK: vertex.exchange %{{.*}} at [1, 0], %{{.*}} at [5, 0] {fill = dense<f32, -inf>} : !vertex.var<9x8xf32,
// CHECK-NEXT: vertex.output

// -----

// An elementwise op runs in its producer's layout and axis order.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %x = vertex.input {tensor = "x", shape = [4, 6]} : !vertex.var<4x6xf32, [whole, g0:2], grid [3] from 1>
  %r = vertex.read %x : tensor<4x6xf32>
  %t = ipu.transpose %r {perm = [1, 0]} : tensor<6x4xf32>
  %y = ipu.exp %t : tensor<6x4xf32>
  ipu.output %y {tensor = "y"}
}
// CHECK: %x = vertex.input
// CHECK-NEXT: vertex.run "popops::Map<exp,float>"(%x) : !vertex.var<4x6xf32, [whole, g0:2], grid [3] from 1>
// CHECK-NEXT: vertex.output %{{.*}} {tensor = "y", views = [transpose [1, 0]]}

// -----

// A reduction over a split axis takes two stages.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %x = vertex.input {tensor = "x", shape = [4000]} : !vertex.var<4000xf32, [g0:1000], grid [4] from 0>
  %r = vertex.read %x : tensor<4000xf32>
  %y = ipu.reduce %r {combiner = "max", axes = [0]} : tensor<1xf32>
  ipu.output %y {tensor = "y"}
}
// CHECK: vertex.run "popops::Reduce<max,float,float>" {axes = [-1]}(%x) : !vertex.var<4xf32, [partial g0:1] of max, grid [4] from 0>
// CHECK-NEXT: vertex.exchange
// CHECK-NEXT: vertex.run "popops::Reduce<max,float,float>"
// CHECK-NEXT: vertex.output

// -----

// Vertices resolve the indices of a gather.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %table = ipu.input {tensor = "table", shape = [100, 8], dtype = "f32"} : tensor<100x8xf32>
  %i = ipu.input {tensor = "i", shape = [5], dtype = "i64"} : tensor<5xi64>
  %y = ipu.gather %table, %i {axis = 0} : tensor<5x8xf32>
  ipu.output %y {tensor = "y"}
}
// CHECK: vertex.run "popops::MultiSlice<float>" {resolves = {source = "i64", extent = 100}}
// CHECK: vertex.output

// -----

// Constant indices need no vertex.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %table = ipu.input {tensor = "table", shape = [100, 8], dtype = "f32"} : tensor<100x8xf32>
  %i = ipu.constant {value = dense<3xi64, [7, -1, 7]>} : tensor<3xi64>
  %y = ipu.gather %table, %i {axis = 0} : tensor<3x8xf32>
  ipu.output %y {tensor = "y"}
}
// CHECK: vertex.input
// CHECK-NEXT: vertex.exchange %{{.*}} {rows = dense<3xi32, [7, 99, 7]>, axis = 1}
// CHECK-NEXT: vertex.output
