// RUN: ipuc-opt %s --split-input-file -p ipu-fold-affine | filecheck %s

%x = ipu.input {tensor = "x", shape = [1, 2], dtype = "f32"} : tensor<1x2xf32>
%w = ipu.constant {value = dense<2x2xf32, [1.0, 2.0, 3.0, 4.0]>} : tensor<2x2xf32>
%scale = ipu.constant {value = dense<2xf32, [2.0, 10.0]>} : tensor<2xf32>
%shift = ipu.constant {value = dense<2xf32, [1.0, -1.0]>} : tensor<2xf32>
%p = ipu.matmul %x, %w : tensor<1x2xf32>
%a = ipu.add %p, %shift : tensor<1x2xf32>
%b = ipu.mul %a, %scale : tensor<1x2xf32>
%y = ipu.sub %b, %shift : tensor<1x2xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK: %[[W:.*]] = ipu.constant {value = dense<2x2xf32, [2.0, 20.0, 6.0, 40.0]>}
// CHECK-NEXT: %p = ipu.matmul %x, %[[W]]
// CHECK-NEXT: dense<2xf32, [1.0, -9.0]>
// CHECK-NEXT: ipu.add %p
// CHECK-NEXT: ipu.output

// -----

// The product has another use.
%x = ipu.input {tensor = "x", shape = [1, 2], dtype = "f32"} : tensor<1x2xf32>
%w = ipu.constant {value = dense<2x2xf32, [1.0, 2.0, 3.0, 4.0]>} : tensor<2x2xf32>
%scale = ipu.constant {value = dense<2xf32, [2.0, 10.0]>} : tensor<2xf32>
%shift = ipu.constant {value = dense<2xf32, [1.0, -1.0]>} : tensor<2xf32>
%p = ipu.matmul %x, %w : tensor<1x2xf32>
%a = ipu.add %p, %shift : tensor<1x2xf32>
%b = ipu.mul %a, %scale : tensor<1x2xf32>
%y = ipu.sub %b, %shift : tensor<1x2xf32>
ipu.output %y {tensor = "y"}
ipu.output %p {tensor = "p"}
// CHECK-LABEL: builtin.module
// CHECK: %p = ipu.matmul %x, %w
// CHECK-NEXT: dense<2xf32, [2.0, 10.0]>
// CHECK-NEXT: ipu.mul %p
// CHECK-NEXT: dense<2xf32, [1.0, -9.0]>
// CHECK-NEXT: ipu.add

// -----

// The weights have another use.
%x = ipu.input {tensor = "x", shape = [1, 2], dtype = "f32"} : tensor<1x2xf32>
%w = ipu.constant {value = dense<2x2xf32, [1.0, 2.0, 3.0, 4.0]>} : tensor<2x2xf32>
%scale = ipu.constant {value = dense<2xf32, [2.0, 10.0]>} : tensor<2xf32>
%shift = ipu.constant {value = dense<2xf32, [1.0, -1.0]>} : tensor<2xf32>
%p = ipu.matmul %x, %w : tensor<1x2xf32>
%a = ipu.add %p, %shift : tensor<1x2xf32>
%b = ipu.mul %a, %scale : tensor<1x2xf32>
%y = ipu.sub %b, %shift : tensor<1x2xf32>
ipu.output %y {tensor = "y"}
ipu.output %w {tensor = "w"}
// CHECK-LABEL: builtin.module
// CHECK: %p = ipu.matmul %x, %w
// CHECK: ipu.mul %p

// -----

%x = ipu.input {tensor = "x", shape = [1, 1, 4], dtype = "f32"} : tensor<1x1x4xf32>
%w = ipu.constant {value = dense<2x1x2xf32, [1.0, 2.0, 3.0, 4.0]>} : tensor<2x1x2xf32>
%scale = ipu.constant {value = dense<2x1xf32, [2.0, 4.0]>} : tensor<2x1xf32>
%p = ipu.conv %x, %w {strides = [1], dilations = [1]} : tensor<1x2x3xf32>
%y = ipu.div %p, %scale : tensor<1x2x3xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK: dense<2x1x2xf32, [0.5, 1.0, 0.75, 1.0]>
// CHECK-NEXT: ipu.conv
// CHECK-NEXT: ipu.output

// -----

// Adding and subtracting a large number rounds, on purpose.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%large = ipu.constant {value = dense<f32, 12582912.0>} : tensor<f32>
%a = ipu.add %x, %large : tensor<4xf32>
%y = ipu.sub %a, %large : tensor<4xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK: %a = ipu.add %x, %large
// CHECK-NEXT: %y = ipu.sub %a, %large
