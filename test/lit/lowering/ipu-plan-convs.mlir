// RUN: ipuc-opt %s --split-input-file -p ipu-plan-convs | filecheck %s

// A product gets a plan.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %a = ipu.input {tensor = "a", shape = [8, 16], dtype = "f32"} : tensor<8x16xf32>
  %b = ipu.input {tensor = "b", shape = [16, 32], dtype = "f32"} : tensor<16x32xf32>
  %y = ipu.matmul %a, %b : tensor<8x32xf32>
  ipu.output %y {tensor = "y"}
}
// CHECK: ipu.matmul %a, %b {plan = {vertex = 

// -----

// So does a convolution.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %x = ipu.input {tensor = "x", shape = [1, 8, 10], dtype = "f32"} : tensor<1x8x10xf32>
  %w = ipu.input {tensor = "w", shape = [16, 8, 3], dtype = "f32"} : tensor<16x8x3xf32>
  %y = ipu.conv %x, %w {strides = [1], dilations = [1]} : tensor<1x16x8xf32>
  ipu.output %y {tensor = "y"}
}
// CHECK: ipu.conv %x, %w {strides = [1], dilations = [1], plan = {vertex = 

// -----

// A plan that is there already stays.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %a = ipu.input {tensor = "a", shape = [8, 16], dtype = "f32"} : tensor<8x16xf32>
  %b = ipu.input {tensor = "b", shape = [16, 32], dtype = "f32"} : tensor<16x32xf32>
  %y = ipu.matmul %a, %b {plan = {vertex = "hmac", batch = 3}} : tensor<8x32xf32>
  ipu.output %y {tensor = "y"}
}
// CHECK: ipu.matmul %a, %b {plan = {vertex = "hmac", batch = 3}}

// -----

// Only the MAC vertex takes integers.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %a = ipu.input {tensor = "a", shape = [8, 16], dtype = "i32"} : tensor<8x16xi32>
  %b = ipu.input {tensor = "b", shape = [16, 32], dtype = "i32"} : tensor<16x32xi32>
  %y = ipu.matmul %a, %b : tensor<8x32xi32>
  ipu.output %y {tensor = "y"}
}
// CHECK: ipu.matmul %a, %b {plan = {vertex = "hmac"
