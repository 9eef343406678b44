// RUN: ipuc-opt %s | ipuc-opt -p tile-to-vertex,ipu-to-vertex | filecheck %s

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%put = tile.put %x {tiles = [0, 3]} : tensor<2x4xf32>
%exp = tile.map %put {tiles = [0, 3], codelet = "popops::Map<exp,float>", inplace = 0} : tensor<2x4xf32>
%rows = tile.gather %exp {tiles = [5, 5, 6], indices = [1, 0, 0]} : tensor<3x4xf32>
%ready = tile.barrier %rows {tiles = [[5, 5, 6]]} : tensor<3x4xf32>
%count = tile.cycle_count {tiles = [5, 6]} : tensor<2x2xui32>
ipu.output %ready {tensor = "y"}
ipu.output %count {tensor = "count"}

// The input arrives on its tiles, and the gather is one exchange.
// CHECK: vertex.input {{.*}} : !vertex.var<2x4xf32, [g0:1, whole], grid [2] on [0, 3]>
// CHECK-NEXT: vertex.run "popops::Map<exp,float>"({{.*}}) {inplace = 0}
// CHECK-NEXT: vertex.exchange {{.*}}flip [0]{{.*}} : !vertex.var<3x4xf32, [g0:1, whole], grid [3] on [5, 5, 6]>
// CHECK-NEXT: vertex.barrier
// CHECK-NEXT: vertex.cycle_count {{.*}}<2x2xui32, [g0:1, whole], grid [2] from 5>
