// RUN: ipuc-opt %s | ipuc-opt | filecheck %s
// RUN: ipuc-opt %s --print-op-generic | ipuc-opt | filecheck %s

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK: %x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%listed = vertex.input {tensor = "listed", shape = [4], addresses = [64]} : !vertex.var<4xf32, [g0:2], grid [2] on [5, 3]>
// CHECK-NEXT: %listed = vertex.input {tensor = "listed", shape = [4], addresses = [64]} : !vertex.var<4xf32, [g0:2], grid [2] on [5, 3]>
%stacked = vertex.input {tensor = "stacked", shape = [4]} : !vertex.var<4xi64, [g0:2], grid [2] on [1, 1]>
// CHECK-NEXT: %stacked = vertex.input {tensor = "stacked", shape = [4]} : !vertex.var<4xi64, [g0:2], grid [2] on [1, 1]>
%halo = vertex.input {tensor = "halo", shape = [5, 10, 3]} : !vertex.var<5x10x3xf16, [g1:3, g0 step 4 block 6, whole block 4], grid [2, 2, 3] from 7>
// CHECK-NEXT: %halo = vertex.input {tensor = "halo", shape = [5, 10, 3]} : !vertex.var<5x10x3xf16, [g1:3, g0 step 4 block 6, whole block 4], grid [2, 2, 3] from 7>
%m = vertex.input {tensor = "m", shape = [6, 4], views = [transpose [1, 0]]} : !vertex.var<4x6xf32, [g0:2, whole], grid [2] from 0>
// CHECK-NEXT: %m = vertex.input {tensor = "m", shape = [6, 4], views = [transpose [1, 0]]} : !vertex.var<4x6xf32, [g0:2, whole], grid [2] from 0>
%special = vertex.constant {value = dense<4xf32, [-inf, inf, nan, -0.0]>} : !vertex.var<4xf32, [whole], grid [] from 0>
// CHECK-NEXT: %special = vertex.constant {value = dense<4xf32, [-inf, inf, nan, -0.0]>} : !vertex.var<4xf32, [whole], grid [] from 0>
%payload = vertex.constant {value = dense<f32, bytes "0100c07f">} : !vertex.var<f32, [], grid [] from 0>
// CHECK-NEXT: %payload = vertex.constant {value = dense<f32, bytes "0100c07f">} : !vertex.var<f32, [], grid [] from 0>
%viewed = vertex.exchange %m[reshape [24], slice [1] [9] [2], flip [0], broadcast [6, 4], transpose [1, 0]] : !vertex.var<4x6xf32, [g0:2, whole], grid [2] from 0>
// CHECK-NEXT: %viewed = vertex.exchange %m[reshape [24], slice [1] [9] [2], flip [0], broadcast [6, 4], transpose [1, 0]] : !vertex.var<4x6xf32, [g0:2, whole], grid [2] from 0>
%joined = vertex.exchange %x at [1] stride [2], %special at [9] {fill = dense<f32, -inf>} : !vertex.var<13xf32, [g0:7], grid [2] from 0>
// CHECK-NEXT: %joined = vertex.exchange %x at [1] stride [2], %special at [9] {fill = dense<f32, -inf>} : !vertex.var<13xf32, [g0:7], grid [2] from 0>
%filled = vertex.exchange {fill = dense<f32, nan>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK-NEXT: %filled = vertex.exchange {fill = dense<f32, nan>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%p = vertex.run "popops::Reduce<add,float,float>" {axes = [-1]}(%x) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>
// CHECK-NEXT: %p = vertex.run "popops::Reduce<add,float,float>" {axes = [-1]}(%x) : !vertex.var<2xf32, [partial g0:1] of add, grid [2] from 0>
%moved = vertex.exchange %p : !vertex.var<2xf32, [partial whole] of add, grid [] from 0>
// CHECK-NEXT: %moved = vertex.exchange %p : !vertex.var<2xf32, [partial whole] of add, grid [] from 0>
%y = vertex.run "popops::Map<max,float>" {scalars = [none, -inf]}(%x) {inplace = 0} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK-NEXT: %y = vertex.run "popops::Map<max,float>" {scalars = [none, -inf]}(%x) {inplace = 0} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
%iota = vertex.run "popops::Iota"() : !vertex.var<4xi32, [g0:2], grid [2] from 0>
// CHECK-NEXT: %iota = vertex.run "popops::Iota"() : !vertex.var<4xi32, [g0:2], grid [2] from 0>
%tensor = vertex.read %y : tensor<4xf32>
// CHECK-NEXT: %tensor = vertex.read %y : tensor<4xf32>
%placed = vertex.place %tensor : !vertex.var<4xf32, [whole], grid [] from 0>
// CHECK-NEXT: %placed = vertex.place %tensor : !vertex.var<4xf32, [whole], grid [] from 0>
vertex.output %m {tensor = "out", views = [reshape [24]]}
// CHECK-NEXT: vertex.output %m {tensor = "out", views = [reshape [24]]}
%r = "vertex.loop"(%x) <{count = #ipu.int<3>}> ({
^bb0(%i: !vertex.var<i32, [], grid [2] from 0>, %c: !vertex.var<4xf32, [g0:2], grid [2] from 0>):
  vertex.yield %c
}) : (!vertex.var<4xf32, [g0:2], grid [2] from 0>) -> !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK-NEXT: %r = vertex.loop %x {count = 3}
// CHECK: %i: !vertex.var<i32, [], grid [2] from 0>, %c: !vertex.var<4xf32, [g0:2], grid [2] from 0>
// CHECK-NEXT: vertex.yield %c
