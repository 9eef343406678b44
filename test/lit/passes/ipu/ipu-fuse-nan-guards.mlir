// RUN: ipuc-opt %s -p ipu-fuse-nan-guards | filecheck %s

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%zero = ipu.constant {value = dense<f32, 0.0>} : tensor<f32>
%one = ipu.constant {value = dense<f32, 1.0>} : tensor<f32>
%a = ipu.softmax %x {axis = 1} : tensor<2x3xf32>
%a_lost = ipu.is_nan %a : tensor<2x3xi1>
%a_safe = ipu.where %a_lost, %zero, %a : tensor<2x3xf32>
ipu.output %a_safe {tensor = "a"}
// CHECK:      %a = ipu.softmax %x {guarded = true, axis = 1}
// CHECK-NEXT: ipu.output %a

// Another reader sees the NaNs.
%b = ipu.softmax %x {axis = 1} : tensor<2x3xf32>
%b_lost = ipu.is_nan %b : tensor<2x3xi1>
%b_safe = ipu.where %b_lost, %zero, %b : tensor<2x3xf32>
ipu.output %b_safe {tensor = "b_safe"}
ipu.output %b {tensor = "b"}
// CHECK-NEXT: %b = ipu.softmax %x {axis = 1} :
// CHECK:      ipu.output %b_safe

// They become something other than 0.
%c = ipu.softmax %x {axis = 1} : tensor<2x3xf32>
%c_lost = ipu.is_nan %c : tensor<2x3xi1>
%c_safe = ipu.where %c_lost, %one, %c : tensor<2x3xf32>
ipu.output %c_safe {tensor = "c"}
// CHECK:      %c = ipu.softmax %x {axis = 1} :
// CHECK:      ipu.output %c_safe

// A cast keeps the NaNs.
%half_zero = ipu.constant {value = dense<f16, 0.0>} : tensor<f16>
%d = ipu.softmax %x {axis = 1} : tensor<2x3xf32>
%d_half = ipu.cast %d {to = "f16"} : tensor<2x3xf16>
%d_lost = ipu.is_nan %d_half : tensor<2x3xi1>
%d_safe = ipu.where %d_lost, %half_zero, %d_half : tensor<2x3xf16>
ipu.output %d_safe {tensor = "d"}
// CHECK:      %d = ipu.softmax %x {guarded = true, axis = 1}
// CHECK-NEXT: %d_half = ipu.cast %d
// CHECK-NEXT: ipu.output %d_half

// Scores that are proved finite need no guard.
%counts = ipu.input {tensor = "counts", shape = [2, 3], dtype = "i32"} : tensor<2x3xi32>
%scores = ipu.cast %counts {to = "f32"} : tensor<2x3xf32>
%e = ipu.softmax %scores {axis = 1} : tensor<2x3xf32>
%e_lost = ipu.is_nan %e : tensor<2x3xi1>
%e_safe = ipu.where %e_lost, %zero, %e : tensor<2x3xf32>
ipu.output %e_safe {tensor = "e"}
// CHECK:      %e = ipu.softmax %scores {axis = 1} :
// CHECK-NEXT: ipu.output %e
