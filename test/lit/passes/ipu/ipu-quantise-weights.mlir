// RUN: ipuc-opt %s -p 'ipu-quantise-weights{weight_bits=4}' | filecheck %s

// The blocks run along the summed axis, and zeros fill up the second.
%x = ipu.input {tensor = "x", shape = [1, 33], dtype = "f32"} : tensor<1x33xf32>
%w = ipu.constant {value = dense<33x2xf32, [0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0, 0.5, -2.0]>} : tensor<33x2xf32>
%y = ipu.matmul %x, %w : tensor<1x2xf32>
ipu.output %y {tensor = "y"}
// CHECK:      ipu.constant {{.*}} : tensor<2x2x16xui8>
// CHECK-NEXT: ipu.unpack {{.*}} {codes = "uint4"}
// CHECK:      dense<f32, 8.0>
// CHECK-NEXT: ipu.sub
// CHECK-NEXT: dense<2x2x1xf32, [-0.0625, -0.0625, 0.25, 0.25]>
// CHECK-NEXT: ipu.mul
// CHECK-NEXT: ipu.reshape {{.*}} : tensor<2x64xf32>
// CHECK-NEXT: ipu.slice {{.*}} : tensor<2x33xf32>
// CHECK-NEXT: ipu.transpose {{.*}} : tensor<33x2xf32>
// CHECK-NEXT: ipu.matmul

// Whole numbers are no trained weights.
%counts = ipu.constant {value = dense<33x2xf32, [1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0, 1.0, -2.0]>} : tensor<33x2xf32>
%z = ipu.matmul %x, %counts : tensor<1x2xf32>
ipu.output %z {tensor = "z"}
// CHECK: ipu.matmul %x, %counts
