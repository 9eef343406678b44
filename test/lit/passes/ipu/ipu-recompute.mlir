// RUN: ipuc-opt %s -p 'ipu-recompute{loss="loss" recompute=true},ipu-cse,ipu-schedule' | filecheck %s

// The noise is drawn again from the same seed, just before its reader. Later passes leave it there.
%x = ipu.input {tensor = "x", shape = [64], dtype = "f32"} : tensor<64xf32>
%seed = ipu.seed : tensor<ui64>
%noise = ipu.random %seed {shape = [64]} : tensor<64xf32>
%a = ipu.mul %x, %noise : tensor<64xf32>
%b = ipu.exp %a : tensor<64xf32>
%c = ipu.exp %b : tensor<64xf32>
%loss = ipu.reduce %c {combiner = "add", axes = [0]} : tensor<1xf32>
ipu.output %loss {tensor = "loss"}
%by_a = ipu.mul %c, %b : tensor<64xf32>
%by_x = ipu.mul %by_a, %noise : tensor<64xf32>
ipu.output %by_x {tensor = "Gradient___x"}
// CHECK:      %[[SEED:.*]] = ipu.seed
// CHECK-NEXT: ipu.random %[[SEED]]
// CHECK:      tensor = "loss"
// CHECK-NEXT: %[[BY_A:.*]] = ipu.mul
// CHECK-NEXT: %[[AGAIN:.*]] = ipu.random %[[SEED]] {{.*}}ipu.recomputed
// CHECK-NEXT: ipu.mul %[[BY_A]], %[[AGAIN]]
