// RUN: ipuc-opt %s -p ipu-narrow-products | filecheck %s

%a = ipu.input {tensor = "a", shape = [2, 3], dtype = "ui8"} : tensor<2x3xui8>
%b = ipu.input {tensor = "b", shape = [3, 2], dtype = "i8"} : tensor<3x2xi8>
%x = ipu.cast %a {to = "f32"} : tensor<2x3xf32>
%codes = ipu.cast %b {to = "f32"} : tensor<3x2xf32>

// A scale for each column moves to the result.
%columns = ipu.constant {value = dense<2xf32, [0.5, 3.0]>} : tensor<2xf32>
%w = ipu.mul %codes, %columns : tensor<3x2xf32>
%y = ipu.matmul %x, %w : tensor<2x2xf32>
ipu.output %y {tensor = "y"}
// CHECK:      %[[A:.*]] = ipu.cast %a {to = "f16"}
// CHECK-NEXT: %[[B:.*]] = ipu.cast %b {to = "f16"}
// CHECK-NEXT: %[[SUMS:.*]] = ipu.matmul %[[A]], %[[B]] {partials = "f32", to = "f32"} : tensor<2x2xf32>
// CHECK-NEXT: dense<1x2xf32, [0.5, 3.0]>
// CHECK-NEXT: ipu.mul %[[SUMS]]

// One for each row varies within a sum.
%rows = ipu.constant {value = dense<3x1xf32, [0.5, 3.0, 2.0]>} : tensor<3x1xf32>
%v = ipu.mul %codes, %rows : tensor<3x2xf32>
%z = ipu.matmul %x, %v : tensor<2x2xf32>
ipu.output %z {tensor = "z"}
// CHECK: ipu.matmul %x, %v : tensor<2x2xf32>
