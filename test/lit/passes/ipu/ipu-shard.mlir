// RUN: ipuc-opt %s -p 'ipu-shard{ipus=2}' | ipuc-opt | filecheck %s
// RUN: not ipuc-opt %s -p ipu-shard 2>&1 | filecheck %s --check-prefix=ONE
// RUN: ipuc compile %s --ipus 2 --tiles 4 --emit vertex | ipuc-opt | filecheck %s --check-prefix=TILES
// RUN: ipuc compile %s --ipus 2 --tiles 4 --emit vertex | sed s/vertex.ipu_copy/vertex.exchange/ | not ipuc-opt 2>&1 | filecheck %s --check-prefix=LINK
// RUN: sed 's/ipus = .0, 1./ipus = [1, 1]/' %s | not ipuc-opt 2>&1 | filecheck %s --check-prefix=SAME
// RUN: sed 's/destination = 0/destination = 1/' %s | not ipuc-opt 2>&1 | filecheck %s --check-prefix=NOWHERE

%x = ipu.input {tensor = "x", shape = [2], dtype = "f32"} : tensor<2xf32>
%tied = ipu.constant {value = dense<2xf32, [1.0, 2.0]>} : tensor<2xf32>
%a = ipu.mul %x, %tied : tensor<2xf32>
%b = ipu.add %a, %tied attributes {ipu.device = #ipu.int<1>} : tensor<2xf32>
%c = ipu.mul %a, %b attributes {ipu.device = #ipu.int<1>} : tensor<2xf32>
%first, %second = ipu.all_reduce %a, %c {ipus = [0, 1]} : tensor<2xf32>, tensor<2xf32>
%back = ipu.ipu_copy %second {source = 1, destination = 0} : tensor<2xf32>
ipu.output %back {tensor = "y"}

// A weight is stored on both IPUs, and a tensor crosses once.
// CHECK:      ipu.constant
// CHECK-NEXT: %[[TIED:.*]] = ipu.constant {{.*}}ipu.device = #ipu.int<1>
// CHECK:      %[[A:.*]] = ipu.ipu_copy %a {source = 0, destination = 1}
// CHECK-NEXT: %b = ipu.add %[[A]], %[[TIED]]
// CHECK-NEXT: %c = ipu.mul %[[A]], %b
// CHECK-NEXT: %[[C:.*]] = ipu.ipu_copy %c {source = 1, destination = 0}
// CHECK-NEXT: %[[SUM:.*]] = ipu.add %a, %[[C]]
// CHECK-NEXT: ipu.ipu_copy %[[SUM]] {source = 0, destination = 1}

// ONE: is placed on IPU 1, which needs ipus=2
// TILES: vertex.ipu_copy {{.*}} from 4>
// LINK: only vertex.ipu_copy can cross from IPU 0 to IPU 1
// SAME: each operand needs an IPU of its own
// NOWHERE: the source and the destination are both IPU 1
