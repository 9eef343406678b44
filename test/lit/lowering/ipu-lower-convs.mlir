// RUN: ipuc-opt %s --split-input-file -p ipu-lower-convs | filecheck %s

// Splitting the contracted axis leaves partials, which a Reduce joins.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %a = ipu.input {tensor = "a", shape = [8, 16], dtype = "f32"} : tensor<8x16xf32>
  %b = ipu.input {tensor = "b", shape = [16, 32], dtype = "f32"} : tensor<16x32xf32>
  %y = ipu.matmul %a, %b {plan = {vertex = "1x1", inputs = 2, outputs = 2}} : tensor<8x32xf32>
  ipu.output %y {tensor = "y"}
}
// CHECK: vertex.place {{.*}} : !vertex.var<8x1x16xf32, [whole, whole, g0:8], grid [2, 2] from 0>
// CHECK-NEXT: vertex.place {{.*}} : !vertex.var<1x16x32xf32, [whole, g0:8, g1:16], grid [2, 2] from 0>
// CHECK-NEXT: vertex.run "poplin::ConvPartial1x1Out<{{.*}} : !vertex.var<2x8x1x32xf32, [partial g0:1, whole, whole, g1:16] of add, grid [2, 2] from 0>
// CHECK-NEXT: vertex.exchange
// CHECK-NEXT: vertex.run "popops::Reduce<add,float,float>"
// CHECK: vertex.read

// -----

// Splitting the field gives the input a halo, and each tile a copy of the weights.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %x = ipu.input {tensor = "x", shape = [1, 8, 10], dtype = "f32"} : tensor<1x8x10xf32>
  %w = ipu.input {tensor = "w", shape = [16, 8, 3], dtype = "f32"} : tensor<16x8x3xf32>
  %y = ipu.conv %x, %w {strides = [1], dilations = [1], plan = {vertex = "nx1", field = [2]}} : tensor<1x16x8xf32>
  ipu.output %y {tensor = "y"}
}
// CHECK: vertex.place {{.*}} : !vertex.var<1x10x1x8xf32, [whole, g0 step 4 block 6, whole, whole], grid [2] from 0>
// CHECK-NEXT: vertex.place {{.*}} : !vertex.var<1x3x8x16xf32, [whole, whole, whole, whole], grid [2] from 0>
// CHECK-NEXT: vertex.run "poplin::ConvPartialnx1<
// CHECK-NEXT: vertex.read

// -----

// A serial split is a loop.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %a = ipu.input {tensor = "a", shape = [8, 16], dtype = "f32"} : tensor<8x16xf32>
  %b = ipu.input {tensor = "b", shape = [16, 32], dtype = "f32"} : tensor<16x32xf32>
  %y = ipu.matmul %a, %b {plan = {vertex = "hmac", serial = 2}} : tensor<8x32xf32>
  ipu.output %y {tensor = "y"}
}
// CHECK: vertex.loop {{.*}}count = 2
// CHECK: vertex.run "poplin::ConvPartialHorizontalMac<
// CHECK: vertex.yield
