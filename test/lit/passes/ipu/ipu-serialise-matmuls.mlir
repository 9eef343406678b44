// RUN: ipuc-opt %s --split-input-file --print-diagnostics -p ipu-serialise-matmuls | filecheck %s

%a = ipu.input {tensor = "a", shape = [4, 6], dtype = "f16"} : tensor<4x6xf16>
%b = ipu.input {tensor = "b", shape = [6, 8], dtype = "f16"} : tensor<6x8xf16>
%m = ipu.matmul %a, %b {serialise = {mode = "input_channels", factor = 2}} : tensor<4x8xf16>
ipu.output %m {tensor = "m"}
// CHECK:      ipu.matmul {{.*}}, %b : tensor<2x8xf16>
// CHECK:      ipu.matmul {{.*}}, %b : tensor<2x8xf16>
// CHECK-NEXT: ipu.concat {{.*}} {axis = 0}

%n = ipu.matmul %a, %b {serialise = {mode = "output_channels", factor = 2}} : tensor<4x8xf16>
ipu.output %n {tensor = "n"}
// CHECK:      ipu.matmul %a, {{.*}} : tensor<4x4xf16>
// CHECK:      ipu.matmul %a, {{.*}} : tensor<4x4xf16>
// CHECK-NEXT: ipu.concat {{.*}} {axis = 1}

%k = ipu.matmul %a, %b {serialise = {mode = "reducing_dim", factor = 2, keep_precision = true}} : tensor<4x8xf16>
ipu.output %k {tensor = "k"}
// CHECK:      ipu.matmul {{.*}} : tensor<4x8xf32>
// CHECK:      ipu.matmul {{.*}} : tensor<4x8xf32>
// CHECK-NEXT: ipu.add
// CHECK-NEXT: ipu.cast {{.*}} {to = "f16"}

// The pieces of a product that keeps its float32 sums keep theirs, and nothing is rounded.
%wide = ipu.matmul %a, %b {partials = "f32", to = "f32", serialise = {mode = "reducing_dim", factor = 2}} : tensor<4x8xf32>
ipu.output %wide {tensor = "wide"}
// CHECK:      ipu.matmul {{.*}} to = "f32"} : tensor<4x8xf32>
// CHECK:      ipu.matmul {{.*}} to = "f32"} : tensor<4x8xf32>
// CHECK-NEXT: ipu.add
// CHECK-NEXT: ipu.output

// -----

%a = ipu.input {tensor = "a", shape = [4, 4], dtype = "f32"} : tensor<4x4xf32>
%m = ipu.matmul %a, %a {serialise = {mode = "reducing_dim", factor = 3}} : tensor<4x4xf32>
// CHECK: the factor 3 does not divide the 4 of reducing_dim
