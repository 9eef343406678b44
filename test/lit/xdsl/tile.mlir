// RUN: ipuc-opt %s -p cse | filecheck %s
// RUN: ipuc-opt %s -p dce | filecheck %s
// RUN: xdsl-opt %s -p canonicalize | filecheck %s

// What the user placed by hand runs as it was written.
%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%put = tile.put %x {tiles = [0, 3]} : tensor<2x4xf32>
%start = tile.cycle_count {tiles = [0, 3]} : tensor<2x2xui32>
%a = tile.map %put {tiles = [0, 3], codelet = "popops::Map<exp,float>"} : tensor<2x4xf32>
%b = tile.map %put {tiles = [0, 3], codelet = "popops::Map<exp,float>"} : tensor<2x4xf32>
%stop = tile.cycle_count {tiles = [0, 3]} : tensor<2x2xui32>
%cycles = ipu.sub %stop, %start : tensor<2x2xui32>
ipu.output %cycles {tensor = "cycles"}
// CHECK:      %start = tile.cycle_count
// CHECK-NEXT: %a = tile.map
// CHECK-NEXT: %b = tile.map
// CHECK-NEXT: %stop = tile.cycle_count
// CHECK-NEXT: ipu.sub %stop, %start
