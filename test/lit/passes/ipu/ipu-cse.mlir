// RUN: ipuc-opt %s --split-input-file -p ipu-cse | filecheck %s

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%zero = ipu.constant {value = dense<f32, 0.0>} : tensor<f32>
%again = ipu.constant {value = dense<f32, 0.0>} : tensor<f32>
%negative = ipu.constant {value = dense<f32, -0.0>} : tensor<f32>
%a = ipu.mul %x, %zero : tensor<4xf32>
%b = ipu.mul %x, %again : tensor<4xf32>
%c = ipu.mul %x, %negative : tensor<4xf32>
%y = ipu.concat %a, %b, %c {axis = 0} : tensor<12xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK-NOT: %again
// CHECK: ipu.concat %a, %a, %c

// -----

// Ops with other properties differ, and outputs are not pure.
%x = ipu.input {tensor = "x", shape = [2, 2], dtype = "f32"} : tensor<2x2xf32>
%a = ipu.softmax %x {axis = 0} : tensor<2x2xf32>
%b = ipu.softmax %x {axis = 1} : tensor<2x2xf32>
ipu.output %a {tensor = "a"}
ipu.output %b {tensor = "b"}
ipu.output %b {tensor = "b"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.output %a
// CHECK-NEXT: ipu.output %b
// CHECK-NEXT: ipu.output %b

// -----

// Merging gives %a a later reader, so it can no longer be overwritten.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%a = ipu.exp %x : tensor<4xf32>
%b = ipu.log %a {inplace = 0} : tensor<4xf32>
%again = ipu.exp %x : tensor<4xf32>
%c = ipu.add %b, %again {inplace = 0} : tensor<4xf32>
ipu.output %c {tensor = "c"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.log %a :
// CHECK-NEXT: ipu.add %b, %a {inplace = 0}
