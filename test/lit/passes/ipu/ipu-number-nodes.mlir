// RUN: ipuc-opt %s -p ipu-number-nodes | filecheck %s
// RUN: ipuc-opt %s -p 'ipu-number-nodes,ipu-differentiate{loss=y gradients=x}' | filecheck %s --check-prefix=GRADIENT
// RUN: ipuc-opt %s -p 'ipu-differentiate{loss=y gradients=x}' | filecheck %s --check-prefix=GRADIENT
// RUN: ipuc-opt %s -p ipu-number-nodes,ipu-shard | filecheck %s --check-prefix=SHARD

%x = ipu.input {tensor = "x", shape = [1], dtype = "f32"} : tensor<1xf32>
%e = ipu.exp %x attributes {ipu.node = #ipu.int<4>} : tensor<1xf32>
%y = ipu.sin %e : tensor<1xf32>
%last = ipu.parameter {tensor = "last", value = dense<1xf32, 0.0>} : tensor<1xf32>
%stored = ipu.neg %e : tensor<1xf32>
ipu.assign %last, %stored
ipu.output %y {tensor = "y"}

// CHECK:      %x = ipu.input {{.*}}"f32"} : tensor<1xf32>
// CHECK-NEXT: ipu.exp %x attributes {ipu.node = #ipu.int<4>}
// CHECK-NEXT: ipu.sin %e attributes {ipu.node = #ipu.int<5>}
// CHECK:      ipu.neg %e attributes {ipu.node = #ipu.int<4>}
// CHECK-NEXT: ipu.assign %last, %stored attributes {ipu.node = #ipu.int<4>}

// GRADIENT: ipu.cos %e attributes {ipu.node = #ipu.int<5>}
// GRADIENT: ipu.mul {{.*}}%e{{.*}} attributes {ipu.node = #ipu.int<4>}

// SHARD:      %e = ipu.exp %x : tensor<1xf32>
// SHARD-NEXT: %y = ipu.sin %e : tensor<1xf32>
