// RUN: ipuc-opt %s --split-input-file -p 'ipu-tensor-parallel{tensor_parallel=2}' | filecheck %s

// Columns, and then rows, which takes one sum. The bias is added after it.
%x = ipu.input {tensor = "x", shape = [1, 2], dtype = "f32"} : tensor<1x2xf32>
%w1 = ipu.constant {value = dense<2x4xf32, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]>} : tensor<2x4xf32>
%w2 = ipu.parameter {tensor = "w2", value = dense<4x2xf32, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]>} : tensor<4x2xf32>
%bias = ipu.constant {value = dense<2xf32, [1.0, 2.0]>} : tensor<2xf32>
%h = ipu.matmul %x, %w1 : tensor<1x4xf32>
%t = ipu.tanh %h : tensor<1x4xf32>
%y = ipu.matmul %t, %w2 : tensor<1x2xf32>
%z = ipu.add %y, %bias : tensor<1x2xf32>
ipu.output %z {tensor = "z"}

// CHECK:      ipu.tensor_parallel = #ipu.int<2>
// CHECK:      weight "w2" {split = [0, 4, 4]}
// CHECK:      dense<2x2xf32, slices {{\[}}[1.0, 2.0, 5.0, 6.0], [3.0, 4.0, 7.0, 8.0]]>
// CHECK:      dense<2x2xf32, slices {{\[}}[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0]]>
// CHECK:      %[[T:.*]] = ipu.tanh %{{.*}} : tensor<1x2xf32>
// CHECK-NEXT: %[[TERM:.*]] = ipu.matmul %[[T]]
// CHECK-NEXT: %[[Y:.*]] = ipu.replicated_all_reduce %[[TERM]] {{.*}}group = "slices"
// CHECK-NEXT: ipu.add %[[Y]], %bias

// -----

// Three columns do not divide, so both slices hold the second, and only the first sums over it.
%x = ipu.input {tensor = "x", shape = [1, 2], dtype = "f32"} : tensor<1x2xf32>
%w1 = ipu.constant {value = dense<2x3xf32, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]>} : tensor<2x3xf32>
%w2 = ipu.constant {value = dense<3x2xf32, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]>} : tensor<3x2xf32>
%h = ipu.matmul %x, %w1 : tensor<1x3xf32>
%y = ipu.matmul %h, %w2 : tensor<1x2xf32>
ipu.output %y {tensor = "y"}

// CHECK: dense<2x2xf32, slices {{\[}}[1.0, 2.0, 4.0, 5.0], [2.0, 3.0, 5.0, 6.0]]>
// CHECK: %[[OWNED:.*]] = ipu.constant {value = dense<2xi1, slices {{\[}}[true, true], [false, true]]>}
// CHECK: ipu.where %[[OWNED]], %h
// CHECK: ipu.replicated_all_reduce
