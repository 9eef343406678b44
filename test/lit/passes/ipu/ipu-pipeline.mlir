// RUN: ipuc-opt %s -p 'ipu-shard{ipus=2},ipu-pipeline{micro_batches=5}' | filecheck %s

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%a = ipu.exp %x : tensor<4xf32>
%copy = ipu.ipu_copy %a {source = 0, destination = 1} : tensor<4xf32>
%b = ipu.tanh %copy attributes {ipu.device = #ipu.int<1>} : tensor<4xf32>
ipu.output %b {tensor = "y"}

// Two stages take six turns for five micro-batches. The later stage comes first in a turn.
// CHECK:      ipu.pipeline {{.*}}turns = 6{{.*}}micro_batches = 5
// CHECK:        ipu.stage {{.*}}number = 1
// CHECK:          ipu.tanh
// CHECK-NEXT:     ipu.host_store {{.*}}stream = "y"
// CHECK:        ipu.stage {{.*}}number = 0
// CHECK:          ipu.host_load {stream = "x"
// CHECK-NEXT:     ipu.exp
// CHECK:        ipu.ipu_copy
// CHECK-NOT:  ipu.output
