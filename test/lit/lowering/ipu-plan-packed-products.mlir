// RUN: ipuc-opt %s -p ipu-plan-packed-products | filecheck %s

%data = ipu.constant {value = dense<4096x128x16xui8, absent>} : tensor<4096x128x16xui8>
%scales = ipu.constant {value = dense<4096x128x1xf16, absent>} : tensor<4096x128x1xf16>
%row = ipu.input {tensor = "row", shape = [1, 4096], dtype = "f16"} : tensor<1x4096xf16>
%rows = ipu.input {tensor = "rows", shape = [32, 4096], dtype = "f16"} : tensor<32x4096xf16>

// A plan that is written stays.
%x = ipu.packed_matmul %row, %data, %scales {codes = "uint4", zero = 8, plan = {vertex = "1x1", inputs = 16, outputs = 92}} : tensor<1x4096xf16>
// CHECK: %x = {{.*}} plan = {vertex = "1x1", inputs = 16, outputs = 92}

// One row takes dot products, and leaves the codes where their first reader has them.
%y = ipu.packed_matmul %row, %data, %scales {codes = "uint4", zero = 8} : tensor<1x4096xf16>
// CHECK: %y = {{.*}} plan = {vertex = "hmac", inputs = 16, outputs = 92

// Many rows take the matrix engine.
%z = ipu.packed_matmul %rows, %data, %scales {codes = "uint4", zero = 8} : tensor<32x4096xf16>
// CHECK: %z = {{.*}} plan = {vertex = "1x1"
