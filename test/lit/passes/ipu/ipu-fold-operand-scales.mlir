// RUN: ipuc-opt %s --split-input-file -p ipu-fold-operand-scales | filecheck %s

%x = ipu.input {tensor = "x", shape = [3, 2], dtype = "f32"} : tensor<3x2xf32>
%scale = ipu.constant {value = dense<2xf32, [2.0, 3.0]>} : tensor<2xf32>
%shift = ipu.constant {value = dense<2xf32, [1.0, -1.0]>} : tensor<2xf32>
%w = ipu.constant {value = dense<2x2xf32, [1.0, 2.0, 3.0, 5.0]>} : tensor<2x2xf32>
%bias = ipu.constant {value = dense<2xf32, [0.5, 0.25]>} : tensor<2xf32>
%norm = ipu.normalise %x {axis = 1, epsilon = 0.5} : tensor<3x2xf32>
%scaled = ipu.mul %norm, %scale : tensor<3x2xf32>
%shifted = ipu.add %scaled, %shift : tensor<3x2xf32>
%product = ipu.matmul %shifted, %w : tensor<3x2xf32>
%y = ipu.add %bias, %product : tensor<3x2xf32>
ipu.output %y {tensor = "y"}
// CHECK:      %norm = ipu.normalise
// CHECK-NEXT: %[[W:.*]] = ipu.constant {value = dense<2x2xf32, [2.0, 4.0, 9.0, 15.0]>}
// CHECK-NEXT: %product = ipu.matmul %norm, %[[W]]
// CHECK-NEXT: %[[B:.*]] = ipu.constant {value = dense<2xf32, [-1.5, -2.75]>}
// CHECK-NEXT: %y = ipu.add %product, %[[B]]

// -----

// A scale stays if anything else reads its result.
%x = ipu.input {tensor = "x", shape = [3, 2], dtype = "f32"} : tensor<3x2xf32>
%scale = ipu.constant {value = dense<2xf32, [2.0, 3.0]>} : tensor<2xf32>
%w = ipu.constant {value = dense<2x2xf32, [1.0, 2.0, 3.0, 5.0]>} : tensor<2x2xf32>
%norm = ipu.normalise %x {axis = 1, epsilon = 0.5} : tensor<3x2xf32>
%scaled = ipu.mul %norm, %scale : tensor<3x2xf32>
%product = ipu.matmul %scaled, %w : tensor<3x2xf32>
%y = ipu.add %product, %scaled : tensor<3x2xf32>
ipu.output %y {tensor = "y"}
// CHECK:      %product = ipu.matmul %scaled, %w

// -----

// The keys' factor joins that of the one query.
%q = ipu.input {tensor = "q", shape = [1, 2], dtype = "f32"} : tensor<1x2xf32>
%k = ipu.input {tensor = "k", shape = [8, 2], dtype = "f32"} : tensor<8x2xf32>
%half = ipu.constant {value = dense<f32, 0.5>} : tensor<f32>
%query = ipu.mul %q, %half : tensor<1x2xf32>
%keys = ipu.mul %half, %k : tensor<8x2xf32>
%turned = ipu.transpose %keys {perm = [1, 0]} : tensor<2x8xf32>
%scores = ipu.matmul %query, %turned : tensor<1x8xf32>
ipu.output %scores {tensor = "y"}
// CHECK:      %[[C:.*]] = ipu.constant {value = dense<f32, 0.25>}
// CHECK-NEXT: %query = ipu.mul %q, %[[C]]
// CHECK-NEXT: %turned = ipu.transpose %k
