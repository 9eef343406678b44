// RUN: ipuc-opt %s -p 'ipu-shard{ipus=2}' | filecheck %s
// RUN: ipuc-opt %s -p 'ipu-shard{ipus=3}' | filecheck %s --check-prefix=THREE
// RUN: ipuc-opt %s -p 'ipu-shard{ipus=2 micro_batches=4}' | filecheck %s

%x = ipu.input {tensor = "x", shape = [8, 4], dtype = "f32"} : tensor<8x4xf32>
%w1 = ipu.parameter {tensor = "w1", value = dense<4x64xf32, 0.5>} : tensor<4x64xf32>
%w2 = ipu.parameter {tensor = "w2", value = dense<64x4xf32, 0.5>} : tensor<64x4xf32>
%w3 = ipu.parameter {tensor = "w3", value = dense<4x64xf32, 0.5>} : tensor<4x64xf32>
%a = ipu.matmul %x, %w1 : tensor<8x64xf32>
%b = ipu.matmul %a, %w2 : tensor<8x4xf32>
%y = ipu.matmul %b, %w3 : tensor<8x64xf32>
ipu.output %y {tensor = "y"}

// The weights are of one size, so either cut is as even. This one sends 32 elements, and not 512.
// CHECK:      %w2 = {{.*}}ipu.device = #ipu.int<0>
// CHECK-NEXT: %w3 = {{.*}}ipu.device = #ipu.int<1>
// CHECK:      %[[B:.*]] = ipu.ipu_copy %b {source = 0, destination = 1}
// CHECK-NEXT: %y = ipu.matmul %[[B]], %w3

// THREE: ipu.ipu_copy %a {source = 0, destination = 1}
// THREE: ipu.ipu_copy %b {source = 1, destination = 2}
