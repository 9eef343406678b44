// RUN: ipuc-opt %s -p 'ipu-round-stochastically{stochastic_rounding=true}' | filecheck %s

// CHECK: %[[SEED:.*]] = ipu.seed
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%half = ipu.cast %x {to = "f16"} : tensor<4xf16>
// CHECK:      %[[HALF:.*]] = ipu.stochastic_cast %x, %[[SEED]] {to = "f16"}

// Widening loses nothing.
%wide = ipu.cast %half {to = "f32"} : tensor<4xf32>
// CHECK-NEXT: ipu.cast %[[HALF]] {to = "f32"}
ipu.output %wide {tensor = "y"}
