// RUN: ipuc-opt %s | ipuc-opt | filecheck %s
// RUN: ipuc-opt %s --print-op-generic | ipuc-opt | filecheck %s

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
// CHECK: %x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%put = tile.put %x {tiles = [0, 3]} : tensor<2x4xf32>
// CHECK-NEXT: %put = tile.put %x {tiles = [0, 3]} : tensor<2x4xf32>
%copies = tile.replicate %x {tiles = [1, 2, 5]} : tensor<3x2x4xf32>
// CHECK-NEXT: %copies = tile.replicate %x {tiles = [1, 2, 5]} : tensor<3x2x4xf32>
%rows = tile.gather %x {indices = [1, 1, 0], tiles = [4, 4, 7]} : tensor<3x4xf32>
// CHECK-NEXT: %rows = tile.gather %x {indices = [1, 1, 0], tiles = [4, 4, 7]} : tensor<3x4xf32>
%mapped = tile.map %put {codelet = "popops::Map<exp,float>", inplace = 0, tiles = [0, 3]} : tensor<2x4xf32>
// CHECK-NEXT: %mapped = tile.map %put {codelet = "popops::Map<exp,float>", inplace = 0, tiles = [0, 3]} : tensor<2x4xf32>
%noise = tile.random {size = 5, distribution = "normal", tiles = [0, 3]} : tensor<2x5xf32>
// CHECK-NEXT: %noise = tile.random {size = 5, distribution = "normal", tiles = [0, 3]} : tensor<2x5xf32>
%a, %b = tile.barrier %mapped, %rows {tiles = [[0, 3], [4, 4, 7]]} : tensor<2x4xf32>, tensor<3x4xf32>
// CHECK-NEXT: %a, %b = tile.barrier %mapped, %rows {tiles = [[0, 3], [4, 4, 7]]} : tensor<2x4xf32>, tensor<3x4xf32>
%cycles = tile.cycle_count {tiles = [0, 3]} : tensor<2x2xui32>
// CHECK-NEXT: %cycles = tile.cycle_count {tiles = [0, 3]} : tensor<2x2xui32>
