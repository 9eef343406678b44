// RUN: ipuc-opt %s -p 'ipu-shard{ipus=2}' | ipuc-opt | filecheck %s
// RUN: ipuc-opt %s -p 'ipu-shard{ipus=2},ipu-to-vertex' | ipuc-opt | filecheck %s --check-prefix=TILES

// The first entry point reads the weights on IPU 1, and one of them transposed.
builtin.module @first {
  %x = ipu.input {tensor = "x", shape = [3, 2], dtype = "f32"} : tensor<3x2xf32>
  %c = ipu.constant {value = dense<2x3xf32, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]>} : tensor<2x3xf32>
  %w = ipu.parameter {tensor = "w", value = dense<2xf32, 1.0>} : tensor<2xf32>
  %t = ipu.transpose %c {perm = [1, 0]} : tensor<3x2xf32>
  %a = ipu.mul %x, %t attributes {ipu.device = #ipu.int<1>} : tensor<3x2xf32>
  %y = ipu.add %a, %w attributes {ipu.device = #ipu.int<1>} : tensor<3x2xf32>
  ipu.output %y {tensor = "y"}
}
builtin.module @cut {
  %x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
  %c = ipu.constant {value = dense<2x3xf32, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]>} : tensor<2x3xf32>
  %a = ipu.mul %x, %c : tensor<2x3xf32>
  %y = ipu.exp %a : tensor<2x3xf32>
  ipu.output %y {tensor = "y"}
}
builtin.module @by_hand {
  %w = ipu.parameter {tensor = "w", value = dense<2xf32, 1.0>} : tensor<2xf32>
  %y = ipu.exp %w attributes {ipu.device = #ipu.int<0>} : tensor<2xf32>
  ipu.output %y {tensor = "y"}
}

// The automatic cut goes where the weight is, and an op that is placed by hand reads a copy.
// CHECK:       builtin.module attributes {ipu.ipus = #ipu.int<2>}
// CHECK-LABEL: @cut
// CHECK:       ipu.mul {{.*}}ipu.device = #ipu.int<1>
// CHECK-NEXT:  ipu.exp {{.*}}ipu.device = #ipu.int<1>
// CHECK-LABEL: @by_hand
// CHECK-NEXT:  ipu.parameter {{.*}}ipu.device = #ipu.int<1>
// CHECK-NEXT:  ipu.ipu_copy %w {source = 1, destination = 0}

// Later entry points keep the first one's layouts.
// TILES:       vertex.constant {{.*}} : [[C:!vertex.var<3x2xf32.*>]]
// TILES:       vertex.parameter {{.*}} : [[W:.*]]
// TILES-LABEL: @cut
// TILES:       vertex.constant {{.*}} : [[C]]
// TILES-LABEL: @by_hand
// TILES:       vertex.parameter {{.*}} : [[W]]
