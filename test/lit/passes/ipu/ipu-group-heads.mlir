// RUN: ipuc-opt %s -p ipu-group-heads | filecheck %s

%q = ipu.input {tensor = "q", shape = [6, 1, 4], dtype = "f32"} : tensor<6x1x4xf32>
%k = ipu.input {tensor = "k", shape = [2, 1, 5, 4], dtype = "f32"} : tensor<2x1x5x4xf32>
%thrice = ipu.broadcast %k {shape = [2, 3, 5, 4]} : tensor<2x3x5x4xf32>
%heads = ipu.reshape %thrice {shape = [6, 5, 4]} : tensor<6x5x4xf32>
%turned = ipu.transpose %heads {perm = [0, 2, 1]} : tensor<6x4x5xf32>
%y = ipu.matmul %q, %turned : tensor<6x1x5xf32>
ipu.output %y {tensor = "y"}
// CHECK-NOT:  ipu.broadcast
// CHECK:      %[[Y:.*]] = ipu.matmul {{.*}} : tensor<2x3x5xf32>
// CHECK-NEXT: ipu.reshape %[[Y]] {shape = [6, 1, 5]}

// These heads take turns, so no group of them is together.
%v = ipu.input {tensor = "v", shape = [1, 2, 4, 5], dtype = "f32"} : tensor<1x2x4x5xf32>
%tiled = ipu.broadcast %v {shape = [3, 2, 4, 5]} : tensor<3x2x4x5xf32>
%turns = ipu.reshape %tiled {shape = [6, 4, 5]} : tensor<6x4x5xf32>
%z = ipu.matmul %q, %turns : tensor<6x1x5xf32>
ipu.output %z {tensor = "z"}
// CHECK: ipu.matmul %q, %turns
