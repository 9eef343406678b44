// RUN: ipuc-opt %s --split-input-file -p 'ipu-chunk-attention{block_elements=16}' | filecheck %s
// RUN: ipuc-opt %s --split-input-file -p ipu-chunk-attention | filecheck %s --check-prefix FITS

// FITS-NOT: ipu.loop

// The causal mask hides three of the nine blocks, which run only if the data is not ordinary.
%q = ipu.input {tensor = "q", shape = [12, 2], dtype = "f32"} : tensor<12x2xf32>
%k = ipu.input {tensor = "k", shape = [2, 12], dtype = "f32"} : tensor<2x12xf32>
%v = ipu.input {tensor = "v", shape = [12, 2], dtype = "f32"} : tensor<12x2xf32>
%columns = ipu.iota {count = 12} : tensor<12xi32>
%rows = ipu.reshape %columns {shape = [12, 1]} : tensor<12x1xi32>
%hidden = ipu.less %rows, %columns : tensor<12x12xi1>
%fill = ipu.constant {value = dense<f32, -inf>} : tensor<f32>
%product = ipu.matmul %q, %k : tensor<12x12xf32>
%scores = ipu.where %hidden, %fill, %product : tensor<12x12xf32>
%weights = ipu.softmax %scores {axis = 1} : tensor<12x12xf32>
%y = ipu.matmul %weights, %v : tensor<12x2xf32>
ipu.output %y {tensor = "y"}
// CHECK-NOT: 12x12
// CHECK:     ipu.loop {{.*}}count = 3
// CHECK:     ipu.loop {{.*}}count = 3
// CHECK:     ipu.if {{.*}}odds = [6, 3]
// CHECK:     ipu.less {{.*}} : tensor<4x4xi1>
// CHECK-NOT: 12x12
// CHECK:     ipu.output {{.*}}"y"

// -----

// Weights that are an output too must be built whole.
%x = ipu.input {tensor = "x", shape = [12, 12], dtype = "f32"} : tensor<12x12xf32>
%scores = ipu.matmul %x, %x : tensor<12x12xf32>
%weights = ipu.softmax %scores {axis = 1} : tensor<12x12xf32>
%y = ipu.matmul %weights, %x : tensor<12x12xf32>
ipu.output %y {tensor = "y"}
ipu.output %weights {tensor = "weights"}
// CHECK:      %weights = ipu.softmax
// CHECK-NEXT: %y = ipu.matmul %weights, %x
