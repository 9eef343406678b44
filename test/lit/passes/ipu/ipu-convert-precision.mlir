// RUN: ipuc-opt %s -p 'ipu-convert-precision{precision=float16}' | filecheck %s

%x = ipu.input {tensor = "x", shape = [2, 2], dtype = "f32"} : tensor<2x2xf32>
%mask = ipu.constant {value = dense<2xf32, [0.0, -3.4e38]>} : tensor<2xf32>
%product = ipu.matmul %x, %x : tensor<2x2xf32>
%masked = ipu.add %product, %mask : tensor<2x2xf32>
%squares = ipu.square %masked : tensor<2x2xf32>
%sum = ipu.reduce %squares {combiner = "add", axes = [1]} : tensor<2x1xf32>
%y = ipu.div %masked, %sum : tensor<2x2xf32>
ipu.output %y {tensor = "y"}

// CHECK:      %[[X:.*]] = ipu.cast %x {to = "f16"}
// CHECK-NEXT: ipu.constant {value = dense<2xf16, [0.0, -32752.0]>}
// CHECK-NEXT: ipu.matmul %[[X]], %[[X]] : tensor<2x2xf16>
// CHECK-NEXT: ipu.add {{.*}} : tensor<2x2xf16>
// CHECK:      %squares = ipu.square {{.*}} : tensor<2x2xf32>
// CHECK-NEXT: %sum = ipu.reduce %squares {{.*}} : tensor<2x1xf32>
// CHECK:      %[[Y:.*]] = ipu.cast {{.*}} {to = "f32"}
// CHECK-NEXT: ipu.output %[[Y]]
