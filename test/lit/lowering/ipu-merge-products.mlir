// RUN: ipuc-opt %s --split-input-file -p ipu-plan-convs,ipu-merge-products | filecheck %s

%x = ipu.input {tensor = "x", shape = [4, 2], dtype = "f32"} : tensor<4x2xf32>
%v = ipu.constant {value = dense<2x1xf32, [[1.0], [2.0]]>} : tensor<2x1xf32>
%w = ipu.constant {value = dense<2x1xf32, [[3.0], [4.0]]>} : tensor<2x1xf32>
%a = ipu.matmul %x, %v : tensor<4x1xf32>
%b = ipu.matmul %x, %w : tensor<4x1xf32>
ipu.output %a {tensor = "a"}
ipu.output %b {tensor = "b"}
// CHECK-LABEL: builtin.module
// CHECK:      ipu.constant {{.*}}1.0, 3.0{{.*}}2.0, 4.0{{.*}} : tensor<2x2xf32>
// CHECK-NEXT: ipu.matmul %x, {{.*}} : tensor<4x2xf32>
// CHECK-NEXT: ipu.slice
// CHECK-NEXT: ipu.slice
// CHECK-NOT:  ipu.matmul

// -----

// A weight that has another reader would be held twice.
%x = ipu.input {tensor = "x", shape = [4, 2], dtype = "f32"} : tensor<4x2xf32>
%v = ipu.constant {value = dense<2x1xf32, [[1.0], [2.0]]>} : tensor<2x1xf32>
%w = ipu.constant {value = dense<2x1xf32, [[3.0], [4.0]]>} : tensor<2x1xf32>
%a = ipu.matmul %x, %v : tensor<4x1xf32>
%b = ipu.matmul %x, %w : tensor<4x1xf32>
ipu.output %a {tensor = "a"}
ipu.output %b {tensor = "b"}
ipu.output %w {tensor = "w"}
// CHECK-LABEL: builtin.module
// CHECK:      ipu.matmul %x, %v
// CHECK-NEXT: ipu.matmul %x, %w

// -----

// A plan that the user gave is kept.
%x = ipu.input {tensor = "x", shape = [4, 2], dtype = "f32"} : tensor<4x2xf32>
%v = ipu.constant {value = dense<2x1xf32, [[1.0], [2.0]]>} : tensor<2x1xf32>
%w = ipu.constant {value = dense<2x1xf32, [[3.0], [4.0]]>} : tensor<2x1xf32>
%a = ipu.matmul %x, %v {plan = {vertex = "hmac", batch = 2, inputs = 2}} : tensor<4x1xf32>
%b = ipu.matmul %x, %w : tensor<4x1xf32>
ipu.output %a {tensor = "a"}
ipu.output %b {tensor = "b"}
// CHECK-LABEL: builtin.module
// CHECK:      ipu.matmul %x, %v
// CHECK-NEXT: ipu.matmul %x, %w
