// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

%x = ipu.input {tensor = "x", shape = [4], dtype = "i8"} : tensor<4xi8>
// expected-error @below {{expected bytes, not 4xi8}}
%y = ipu.unpack %x {codes = "int4"} : tensor<4x2xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "ui8"} : tensor<4xui8>
// expected-error @below {{the codes must be one of uint2, int2, uint4, int4, float4_e2m1fn}}
%y = ipu.unpack %x {codes = "int3"} : tensor<4x2xf32>

// -----

%x = ipu.input {tensor = "x", shape = [1, 9], dtype = "f32"} : tensor<1x9xf32>
%data = ipu.constant {value = dense<3x2x2xui8, 7>} : tensor<3x2x2xui8>
%scales = ipu.constant {value = dense<3x2x1xf32, 0.5>} : tensor<3x2x1xf32>
// expected-error @below {{cannot multiply [1, 9] by codes of [3, 2, 2]}}
%y = ipu.packed_matmul %x, %data, %scales {codes = "uint4", zero = 8} : tensor<1x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [1, 8], dtype = "f32"} : tensor<1x8xf32>
%data = ipu.constant {value = dense<3x2x2xui8, 7>} : tensor<3x2x2xui8>
%scales = ipu.constant {value = dense<3x2x1xf32, 0.5>} : tensor<3x2x1xf32>
// expected-error @below {{expected either zero or zeros}}
%y = ipu.packed_matmul %x, %data, %scales {codes = "uint4"} : tensor<1x3xf32>

// -----

%x = ipu.input {tensor = "x", shape = [1, 8], dtype = "f32"} : tensor<1x8xf32>
%data = ipu.constant {value = dense<3x2x2xui8, 7>} : tensor<3x2x2xui8>
%scales = ipu.constant {value = dense<3x2x1xf32, 0.5>} : tensor<3x2x1xf32>
// expected-error @below {{it splits an axis of 2 into 4 parts}}
%y = ipu.packed_matmul %x, %data, %scales {codes = "uint4", zero = 8, plan = {vertex = "hmac", inputs = 4}} : tensor<1x3xf32>
