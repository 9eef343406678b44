// RUN: ipuc-opt %s --split-input-file -p ipu-fold-constants | filecheck %s

%a = ipu.constant {value = dense<2xf32, [1.0, 2.0]>} : tensor<2xf32>
%b = ipu.constant {value = dense<f32, 3.0>} : tensor<f32>
%y = ipu.mul %a, %b : tensor<2xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK-NEXT: dense<2xf32, [3.0, 6.0]>
// CHECK-NEXT: ipu.output

// -----

// Repeats are computed once.
%a = ipu.constant {value = dense<2xf32, [1.0, 2.0]>} : tensor<2xf32>
%splat = ipu.constant {value = dense<9000x2xf32, 3.0>} : tensor<9000x2xf32>
%rows = ipu.broadcast %a {shape = [9000, 2]} : tensor<9000x2xf32>
%y = ipu.mul %rows, %splat : tensor<9000x2xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK-NEXT: dense<1x2xf32, [3.0, 6.0]>
// CHECK-NEXT: ipu.broadcast
// CHECK-NEXT: ipu.output

// -----

// Joining splats, or counting far, would store what was not stored.
%a = ipu.constant {value = dense<9000xf32, 1.0>} : tensor<9000xf32>
%b = ipu.constant {value = dense<9000xf32, 2.0>} : tensor<9000xf32>
%y = ipu.concat %a, %b {axis = 0} : tensor<18000xf32>
%z = ipu.iota {count = 9000} : tensor<9000xi32>
ipu.output %y {tensor = "y"}
ipu.output %z {tensor = "z"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.concat
// CHECK: ipu.iota
