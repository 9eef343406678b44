// RUN: ipuc-opt %s --split-input-file -p vertex-allocate | filecheck %s

// Constants come first. A dead variable gives up its bytes, and other tiles have their own.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %c = vertex.constant {value = dense<4xf32, 1.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
  %x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
  %far = vertex.input {tensor = "far", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 2>
  %y = vertex.run "popops::Map<add,float>"(%x, %c) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
  %z = vertex.run "popops::Map<neg,float>"(%y) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
  vertex.output %z {tensor = "z"}
  vertex.output %far {tensor = "far"}
}
// CHECK: %c = {{.*}}addresses = [0]
// CHECK-NEXT: %x = {{.*}}addresses = [8]
// CHECK-NEXT: %far = {{.*}}addresses = [0]
// CHECK-NEXT: %y = {{.*}}addresses = [16]
// CHECK-NEXT: %z = {{.*}}addresses = [8]

// -----

// In-place is dropped while the operand is still needed.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
  %y = vertex.run "popops::Map<neg,float>"(%x) {inplace = 0} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
  %z = vertex.run "popops::Map<add,float>"(%x, %y) {inplace = 0} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
  vertex.output %z {tensor = "z"}
}
// CHECK: %x = {{.*}}addresses = [0]
// CHECK-NEXT: %y = vertex.run "popops::Map<neg,float>"(%x) {addresses = [8]}
// CHECK-NEXT: %z = {{.*}}addresses = [0]
