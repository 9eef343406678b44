// RUN: ipuc-opt %s --split-input-file -p ipu-plan-convs | filecheck %s
// RUN: ipuc-opt %s --split-input-file -p 'ipu-plan-convs{partials=float16}' | filecheck %s --check-prefix=HALF
// RUN: ipuc-opt %s --split-input-file --print-diagnostics -p 'ipu-plan-convs{half-partials="second"}' | filecheck %s --check-prefix=NAMED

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

// -----

// Half partials are for float16 products alone: all of them, or those that are named.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %h = ipu.input {tensor = "h", shape = [16, 16], dtype = "f16"} : tensor<16x16xf16>
  %first = ipu.matmul %h, %h : tensor<16x16xf16> loc("first"("MatMul"))
  %second = ipu.matmul %first, %h : tensor<16x16xf16> loc("second"("MatMul"))
  ipu.output %second {tensor = "y"}
}
// CHECK:      %first = ipu.matmul %h, %h {plan =
// CHECK-NEXT: %second = ipu.matmul %first, %h {plan =
// HALF:       %y = ipu.matmul %a, %b {plan = {{.*}} : tensor<8x32xf32>
// HALF:       %first = ipu.matmul %h, %h {partials = "f16", plan =
// HALF-NEXT:  %second = ipu.matmul %first, %h {partials = "f16", plan =
// NAMED:      half_partials: the model has no product in a node or module 'second'
// NAMED:      %first = ipu.matmul %h, %h {plan =
// NAMED-NEXT: %second = ipu.matmul %first, %h {partials = "f16", plan =
