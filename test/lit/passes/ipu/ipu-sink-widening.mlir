// RUN: ipuc-opt %s -p 'ipu-sink-widening{memory_share=0.0000004}' | filecheck %s

%bytes = ipu.constant {value = dense<6x2xui8, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]>} : tensor<6x2xui8>
%scale = ipu.constant {value = dense<6x4xf32, 0.5>} : tensor<6x4xf32>
%codes = ipu.unpack %bytes {codes = "int4"} : tensor<6x2x2xf32>
%steps = ipu.reshape %codes {shape = [6, 4]} : tensor<6x4xf32>
%table = ipu.mul %steps, %scale : tensor<6x4xf32>
%ids = ipu.input {tensor = "ids", shape = [2], dtype = "i32"} : tensor<2xi32>
// CHECK-NOT: ipu.unpack

// A gather widens only its rows.
%rows = ipu.gather %table, %ids {axis = 0} : tensor<2x4xf32>
// CHECK:      ipu.gather %bytes, %ids {axis = 0} : tensor<2x2xui8>
// CHECK-NEXT: ipu.unpack {{.*}} {codes = "int4"} : tensor<2x2x2xf32>
// CHECK:      ipu.gather %scale, %ids {axis = 0} : tensor<2x4xf32>
// CHECK-NEXT: ipu.mul

// A product widens a slab at a time.
%head = ipu.transpose %table {perm = [1, 0]} : tensor<4x6xf32>
%y = ipu.matmul %rows, %head : tensor<2x6xf32>
ipu.output %y {tensor = "y"}
// CHECK:      ipu.unpack {{.*}} : tensor<3x2x2xf32>
// CHECK:      ipu.matmul {{.*}} : tensor<2x3xf32>
// CHECK:      ipu.unpack {{.*}} : tensor<3x2x2xf32>
// CHECK:      ipu.matmul {{.*}} : tensor<2x3xf32>
// CHECK-NEXT: ipu.concat {{.*}} {axis = 1}
// CHECK-NEXT: ipu.output

// Any other reader widens all of it, and no earlier than it must.
ipu.output %table {tensor = "table"}
// CHECK-NEXT: ipu.unpack %bytes {{.*}} : tensor<6x2x2xf32>

// A product with blocks along its summed axis reads the codes itself.
%blocks = ipu.constant {value = dense<3x2x1xui8, [0, 1, 2, 3, 4, 5]>} : tensor<3x2x1xui8>
%each = ipu.constant {value = dense<3x2x1xf32, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]>} : tensor<3x2x1xf32>
%pairs = ipu.unpack %blocks {codes = "int4"} : tensor<3x2x1x2xf32>
%values = ipu.reshape %pairs {shape = [3, 2, 2]} : tensor<3x2x2xf32>
%scaled = ipu.mul %values, %each : tensor<3x2x2xf32>
%matrix = ipu.reshape %scaled {shape = [3, 4]} : tensor<3x4xf32>
%weights = ipu.transpose %matrix {perm = [1, 0]} : tensor<4x3xf32>
%z = ipu.matmul %rows, %weights : tensor<2x3xf32>
ipu.output %z {tensor = "z"}
// CHECK: ipu.packed_matmul %rows, %{{.*}}, %each {codes = "int4", zero = 0} : tensor<2x3xf32>
