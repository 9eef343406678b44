// RUN: ipuc-opt %s -p ipu-merge-packed-products | filecheck %s

%x = ipu.input {tensor = "x", shape = [1, 4], dtype = "f32"} : tensor<1x4xf32>
%a = ipu.constant {value = dense<1x1x2xui8, [1, 2]>} : tensor<1x1x2xui8>
%b = ipu.constant {value = dense<2x1x2xui8, [3, 4, 5, 6]>} : tensor<2x1x2xui8>
%c = ipu.constant {value = dense<1x1x2xui8, [7, 8]>} : tensor<1x1x2xui8>
%sa = ipu.constant {value = dense<1x1x1xf32, [0.5]>} : tensor<1x1x1xf32>
%sb = ipu.constant {value = dense<2x1x1xf32, [1.5, 2.5]>} : tensor<2x1x1xf32>
%sc = ipu.constant {value = dense<1x1x1xf32, [3.5]>} : tensor<1x1x1xf32>
%p = ipu.packed_matmul %x, %a, %sa {codes = "uint4", zero = 8} : tensor<1x1xf32>
%q = ipu.packed_matmul %x, %b, %sb {codes = "uint4", zero = 8} : tensor<1x2xf32>
// CHECK:      dense<3x1x2xui8, [1, 2, 3, 4, 5, 6]>
// CHECK-NEXT: dense<3x1x1xf32, [0.5, 1.5, 2.5]>
// CHECK-NEXT: ipu.packed_matmul %x, {{.*}} : tensor<1x3xf32>
// CHECK-NEXT: ipu.slice {{.*}} : tensor<1x1xf32>
// CHECK-NEXT: ipu.slice {{.*}} : tensor<1x2xf32>

// Another zero point keeps a product apart.
%r = ipu.packed_matmul %x, %c, %sc {codes = "uint4", zero = 7} : tensor<1x1xf32>
// CHECK-NEXT: ipu.packed_matmul %x, %c, %sc
ipu.output %p {tensor = "p"}
ipu.output %q {tensor = "q"}
ipu.output %r {tensor = "r"}
