// RUN: ipuc-opt %s --split-input-file --verify-diagnostics | filecheck %s

%x = ipu.input {tensor = "x", shape = [4], dtype = "i8"} : tensor<4xi8>
%y = ipu.unpack %x {codes = "int4"} : tensor<4x2xf32>
// CHECK: expected bytes, not 4xi8

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "ui8"} : tensor<4xui8>
%y = ipu.unpack %x {codes = "int3"} : tensor<4x2xf32>
// CHECK: the codes must be one of uint2, int2, uint4, int4, float4_e2m1fn
