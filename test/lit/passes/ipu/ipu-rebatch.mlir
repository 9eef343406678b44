// RUN: ipuc-opt %s -p ipu-rebatch 2>&1 | filecheck %s
// RUN: not ipuc-opt %s -p 'ipu-rebatch{loss="y"}' 2>&1 | filecheck %s --check-prefix LOSS

%x = ipu.input {tensor = "x", shape = [1, 6], dtype = "f32"} attributes {ipu.batch = #ipu.int<4>} : tensor<1x6xf32>
%w = ipu.input {tensor = "w", shape = [3, 3], dtype = "f32"} : tensor<3x3xf32>
%v = ipu.tanh %w : tensor<3x3xf32>
%rows = ipu.reshape %x {shape = [2, 3]} : tensor<2x3xf32>
%product = ipu.matmul %rows, %v : tensor<2x3xf32>
%columns = ipu.softmax %product {axis = 0} : tensor<2x3xf32>
%flat = ipu.reshape %columns {shape = [1, 6]} : tensor<1x6xf32>
%y = ipu.add %flat, %x : tensor<1x6xf32>
ipu.output %y {tensor = "y"}

// CHECK:      rebatched to 4: each sample of 'x' is computed as if it ran alone, and all share 'w'
// CHECK:      ipu.batch = #ipu.int<4>
// CHECK-NEXT: input "x" {rebatched}
// CHECK-NEXT: >} {
// CHECK-NEXT: %[[X:.*]] = ipu.input {tensor = "x", shape = [4, 6], dtype = "f32"} : tensor<4x6xf32>

// What no sample decides is computed once, and the product takes the batch as more rows.
// CHECK:      %v = ipu.tanh %w : tensor<3x3xf32>
// CHECK-NEXT: ipu.reshape %[[X]] {shape = [8, 3]}
// CHECK-NEXT: ipu.matmul %{{.*}}, %v : tensor<8x3xf32>

// An op along a sample's first axis gets an axis for the batch before it.
// CHECK-NEXT: ipu.reshape %{{.*}} {shape = [4, 2, 3]}
// CHECK-NEXT: ipu.softmax %{{.*}} {axis = 1} : tensor<4x2x3xf32>
// CHECK-NEXT: ipu.reshape %{{.*}} {shape = [4, 6]}
// CHECK-NEXT: ipu.add %{{.*}}, %[[X]] : tensor<4x6xf32>

// LOSS: cannot rebatch from 1 to 4 for training
