// RUN: ipuc-opt %s -p ipu-simplify | filecheck %s

// Unsigned codes survive a cast to bytes, so it goes. Negative ones wrap.
%x = ipu.input {tensor = "x", shape = [4], dtype = "ui8"} : tensor<4xui8>
%unsigned = ipu.unpack %x {codes = "uint2"} : tensor<4x4xf32>
%bytes = ipu.cast %unsigned {to = "ui8"} : tensor<4x4xui8>
%back = ipu.cast %bytes {to = "f32"} : tensor<4x4xf32>
ipu.output %back {tensor = "back"}
// CHECK:      %unsigned = ipu.unpack %x {codes = "uint2"} : tensor<4x4xf32>
// CHECK-NEXT: ipu.output %unsigned

%signed = ipu.unpack %x {codes = "int4"} : tensor<4x2xf32>
%wrapped = ipu.cast %signed {to = "ui8"} : tensor<4x2xui8>
%other = ipu.cast %wrapped {to = "f32"} : tensor<4x2xf32>
ipu.output %other {tensor = "other"}
// CHECK:      %other = ipu.cast %wrapped
