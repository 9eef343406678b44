// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

%x = ipu.input {tensor = "x", shape = [4], dtype = "i8"} : tensor<4xi8>
// expected-error @below {{expected bytes, not 4xi8}}
%y = ipu.unpack %x {codes = "int4"} : tensor<4x2xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "ui8"} : tensor<4xui8>
// expected-error @below {{the codes must be one of uint2, int2, uint4, int4, float4_e2m1fn}}
%y = ipu.unpack %x {codes = "int3"} : tensor<4x2xf32>
