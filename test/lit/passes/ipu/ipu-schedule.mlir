// RUN: ipuc-opt %s --split-input-file -p ipu-schedule | filecheck %s

// Each large temporary is used up before the next is made. The outputs keep their order.
%x = ipu.input {tensor = "x", shape = [64], dtype = "f32"} : tensor<64xf32>
%a = ipu.exp %x : tensor<64xf32>
%b = ipu.log %x : tensor<64xf32>
%c = ipu.neg %x : tensor<64xf32>
%s = ipu.reduce %a {combiner = "add", axes = [0]} : tensor<1xf32>
%t = ipu.reduce %b {combiner = "add", axes = [0]} : tensor<1xf32>
%u = ipu.reduce %c {combiner = "add", axes = [0]} : tensor<1xf32>
ipu.output %u {tensor = "out_u"}
ipu.output %t {tensor = "out_t"}
ipu.output %s {tensor = "out_s"}
// CHECK-LABEL: builtin.module
// CHECK: %c = 
// CHECK: %u = 
// CHECK: ipu.output %u
// CHECK: %b = 
// CHECK: %t = 
// CHECK: ipu.output %t
// CHECK: %a = 
// CHECK: %s = 
// CHECK: ipu.output %s

// -----

// An order that cannot be bettered stays.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%k = ipu.constant {value = dense<4xf32, [1.0, 2.0, 3.0, 4.0]>} : tensor<4xf32>
%a = ipu.exp %x : tensor<4xf32>
%b = ipu.add %a, %k : tensor<4xf32>
ipu.output %b {tensor = "out_b"}
// CHECK-LABEL: builtin.module
// CHECK: %x = 
// CHECK: %k = 
// CHECK: %a = 
// CHECK: %b = 
