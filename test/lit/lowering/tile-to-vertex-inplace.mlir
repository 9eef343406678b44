// RUN: ipuc-opt %s -p tile-to-vertex | filecheck %s
// RUN: ipuc-opt %s -p 'tile-to-vertex{inplace=false}' | filecheck %s --check-prefix=COPY

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%copies = tile.replicate %x {tiles = [0, 3]} : tensor<2x4xf32>
%exp = tile.map %copies {tiles = [0, 3], codelet = "popops::Map<exp,float>", inplace = 0} : tensor<2x4xf32>
ipu.output %exp {tensor = "y"}

// Alone, the pass joins its vertices to the graph with vertex.place and vertex.read.
// CHECK:      %[[WIDE:.*]] = ipu.broadcast %x
// CHECK-NEXT: vertex.place %[[WIDE]] : !vertex.var<2x4xf32, [g0:1, whole], grid [2] on [0, 3]>
// CHECK:      %[[EXP:.*]] = vertex.run "popops::Map<exp,float>"(%{{.*}}) {inplace = 0}
// CHECK-NEXT: %exp = vertex.read %[[EXP]] : tensor<2x4xf32>

// COPY: vertex.run "popops::Map<exp,float>"(%{{[0-9]+}}) attributes {tile.placed = {{.*}}} : !vertex.var
