// RUN: ipuc-opt %s --split-input-file -p 'ipu-convert-precision{precision=float16}' | filecheck %s

// A mask keeps its value, so the scores are float32 from there to the softmax's result.
%x = ipu.input {tensor = "x", shape = [2, 2], dtype = "f32"} : tensor<2x2xf32>
%mask = ipu.constant {value = dense<2xf32, [0.0, -1.0e5]>} : tensor<2xf32>
%scores = ipu.matmul %x, %x : tensor<2x2xf32>
%masked = ipu.add %scores, %mask : tensor<2x2xf32>
%shares = ipu.softmax %masked {axis = 1} : tensor<2x2xf32>
%y = ipu.matmul %shares, %x : tensor<2x2xf32>
ipu.output %y {tensor = "y"}
// CHECK:      %[[X:.*]] = ipu.cast %x {to = "f16"}
// CHECK-NEXT: dense<2xf32, [0.0, -100000.0]>
// CHECK-NEXT: ipu.matmul %[[X]], %[[X]] : tensor<2x2xf16>
// CHECK:      %masked = ipu.add {{.*}} : tensor<2x2xf32>
// CHECK-NEXT: %shares = ipu.softmax %masked {{.*}} : tensor<2x2xf32>
// CHECK-NEXT: %[[SHARES:.*]] = ipu.cast %shares {to = "f16"}
// CHECK-NEXT: ipu.matmul %[[SHARES]], %[[X]] : tensor<2x2xf16>
// CHECK-NEXT: %[[Y:.*]] = ipu.cast {{.*}} {to = "f32"}
// CHECK-NEXT: ipu.output %[[Y]]

// -----

// Squares may overflow on their way to a sum. A product with a bounded factor cannot.
%x = ipu.input {tensor = "x", shape = [2, 2], dtype = "f32"} : tensor<2x2xf32>
%gate = ipu.sigmoid %x : tensor<2x2xf32>
%gated = ipu.mul %x, %gate : tensor<2x2xf32>
%squares = ipu.square %gated : tensor<2x2xf32>
%sum = ipu.reduce %squares {combiner = "add", axes = [1]} : tensor<2x1xf32>
ipu.output %sum {tensor = "y"}
// CHECK:      ipu.sigmoid {{.*}} : tensor<2x2xf16>
// CHECK-NEXT: ipu.mul {{.*}} : tensor<2x2xf16>
// CHECK:      %squares = ipu.square {{.*}} : tensor<2x2xf32>
// CHECK-NEXT: %sum = ipu.reduce %squares {{.*}} : tensor<2x1xf32>

// -----

// What a logarithm reads keeps its digits, back to the last product.
%x = ipu.input {tensor = "x", shape = [2, 2], dtype = "f32"} : tensor<2x2xf32>
%one = ipu.constant {value = dense<f32, 1.0>} : tensor<f32>
%product = ipu.matmul %x, %x : tensor<2x2xf32>
%bent = ipu.tanh %product : tensor<2x2xf32>
%gap = ipu.add %bent, %one : tensor<2x2xf32>
%y = ipu.log %gap : tensor<2x2xf32>
ipu.output %y {tensor = "y"}
// CHECK:      ipu.matmul {{.*}} : tensor<2x2xf16>
// CHECK:      %bent = ipu.tanh {{.*}} : tensor<2x2xf32>
// CHECK-NEXT: %gap = ipu.add %bent, %one : tensor<2x2xf32>
// CHECK-NEXT: %y = ipu.log %gap : tensor<2x2xf32>

// -----

// What an index comes from stays as it is, through products too.
%x = ipu.input {tensor = "x", shape = [2, 2], dtype = "f32"} : tensor<2x2xf32>
%product = ipu.matmul %x, %x : tensor<2x2xf32>
%both = ipu.concat %product, %x {axis = 0} : tensor<4x2xf32>
%index = ipu.cast %both {to = "i32"} : tensor<4x2xi32>
ipu.output %index {tensor = "y"}
// CHECK:      %product = ipu.matmul %x, %x : tensor<2x2xf32>
// CHECK-NEXT: %both = ipu.concat %product, %x
// CHECK-NEXT: %index = ipu.cast %both
