// RUN: ipuc-opt %s -p 'ipu-differentiate{loss="loss" of-parameters=true},ipu-apply-optimizer{optimizer="sgd:0.5"},ipu-shard{ipus=2 micro_batches=4},ipu-pipeline{micro_batches=4}' | filecheck %s

%x = ipu.input {tensor = "x", shape = [], dtype = "f32"} : tensor<f32>
%w = ipu.parameter {tensor = "w", value = dense<f32, 0.5>} : tensor<f32>
%h = ipu.mul %x, %w : tensor<f32>
%loss = ipu.sin %h attributes {ipu.device = #ipu.int<1>} : tensor<f32>
ipu.output %loss {tensor = "loss"}

// Two IPUs train in three stages, so four micro-batches take six turns.
// CHECK:      %{{.*}}, %[[TOTAL:[0-9]+]] = ipu.pipeline {{.*}}turns = 6, micro_batches = 4

// The last stage takes x from a stash with a slot for each turn between, and adds to the gradient.
// CHECK:        ipu.stage {{.*}} {number = 2}
// CHECK:          ipu.dynamic_slice
// CHECK:          %[[TERM:.*]] = ipu.mul
// CHECK-NEXT:     ipu.add %{{.*}}, %[[TERM]]

// The last IPU goes forward and back in one stage.
// CHECK:        %[[BACK:.*]] = ipu.stage {{.*}} {number = 1}
// CHECK:          %loss = ipu.sin
// CHECK-NEXT:     ipu.host_store %loss
// CHECK-NEXT:     ipu.cos

// CHECK:        %{{.*}}, %[[FORTH:.*]] = ipu.stage {{.*}} {number = 0}
// CHECK:          %[[X:.*]] = ipu.host_load {stream = "x"
// CHECK:          ipu.dynamic_update {{.*}} : tensor<2xf32>
// CHECK-NEXT:     %h = ipu.mul %[[X]], %w

// CHECK:        ipu.ipu_copy %[[FORTH]] {source = 0, destination = 1}
// CHECK-NEXT:   ipu.ipu_copy %[[BACK]] {source = 1, destination = 0}

// The optimizer steps once, afterwards, with the mean.
// CHECK:      %[[FOUR:.*]] = ipu.constant {value = dense<f32, 4.0>}
// CHECK-NEXT: ipu.div %[[TOTAL]], %[[FOUR]]
// CHECK:      ipu.assign %w,
