// RUN: ipuc-opt %s --split-input-file -p vertex-balance-constants | filecheck %s

// A constant that a vertex reads stays. One that only exchanges read moves to the idle tiles.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %fixed = vertex.constant {value = dense<4xf32, 1.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
  %free = vertex.constant {value = dense<4xf32, 1.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
  %copy = vertex.exchange %free : !vertex.var<4xf32, [g0:2], grid [2] from 0>
  %y = vertex.run "popops::Map<add,float>"(%fixed, %copy) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
  vertex.output %y {tensor = "y"}
}
// CHECK: %fixed = {{.*}} grid [2] from 0>
// CHECK-NEXT: vertex.constant {{.*}} grid [2] from 2>
// CHECK-NEXT: %copy = {{.*}} grid [2] from 0>
