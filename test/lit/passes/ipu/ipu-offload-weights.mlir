// RUN: ipuc-opt %s -p 'ipu-offload-weights{remote_weights=true memory_share=0.000001}' | filecheck %s

// The gather and the matmul share one buffer, with a slot for each row.
// CHECK:     ipu.remote_buffer {buffer = "weight_0", slots = 33, shape = [8]
// CHECK-NOT: ipu.remote_buffer
%table = ipu.constant {value = dense<33x8xi32, [0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4]>} : tensor<33x8xi32>
%ids = ipu.input {tensor = "ids", shape = [2], dtype = "i32"} : tensor<2xi32>
%rows = ipu.gather %table, %ids {axis = 0} : tensor<2x8xi32>
// CHECK:     ipu.remote_load %ids {buffer = "weight_0", {{.*}} : tensor<2x8xi32>

%head = ipu.transpose %table {perm = [1, 0]} : tensor<8x33xi32>
%y = ipu.matmul %rows, %head : tensor<2x33xi32>
ipu.output %y {tensor = "y"}
// CHECK:     ipu.loop {{.*}} {count = 3}
// CHECK:       ipu.remote_load {{.*}} {buffer = "weight_0", {{.*}} : tensor<11x8xi32>
// CHECK:       ipu.matmul {{.*}} : tensor<2x11xi32>
// CHECK:       ipu.dynamic_update
// CHECK:     ipu.output
