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
