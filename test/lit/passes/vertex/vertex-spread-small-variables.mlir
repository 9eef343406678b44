// RUN: ipuc-opt %s -p vertex-spread-small-variables | filecheck %s

builtin.module attributes {ipu.target = #ipu.target<{tiles = 4, tile_bytes = 20000}>} {
  %a = vertex.input {tensor = "a", shape = [64]} : !vertex.var<64xf32, [whole], grid [] from 0>
  %b = vertex.input {tensor = "b", shape = [32]} : !vertex.var<32xf32, [whole], grid [] from 0>
  %c = vertex.run "popops::Map<exp,float>"(%b) : !vertex.var<32xf32, [whole], grid [] from 0>
  vertex.output %c {tensor = "c"}
  vertex.output %a {tensor = "y"}
}

// All would lie on the first tile. The two that meet in a vertex move together.
// CHECK: %a = vertex.input {{.*}} from 0>
// CHECK: %b = vertex.input {{.*}} from 1>
// CHECK: %c = vertex.run {{.*}} from 1>
