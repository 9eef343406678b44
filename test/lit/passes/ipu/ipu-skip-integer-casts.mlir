// RUN: ipuc-opt %s -p ipu-skip-integer-casts | filecheck %s

// The sums of a product of bytes are whole, and fit 32 bits.
%a = ipu.input {tensor = "a", shape = [2, 2], dtype = "i8"} : tensor<2x2xi8>
%x = ipu.cast %a {to = "f32"} : tensor<2x2xf32>
%sums = ipu.matmul %x, %x : tensor<2x2xf32>
%wide = ipu.cast %sums {to = "i32"} : tensor<2x2xi32>
%y = ipu.cast %wide {to = "f32"} : tensor<2x2xf32>
ipu.output %y {tensor = "y"}
// CHECK-NOT: "i32"
// CHECK:     ipu.add %sums

// They may not fit 16.
%short = ipu.cast %sums {to = "i16"} : tensor<2x2xi16>
%z = ipu.cast %short {to = "f32"} : tensor<2x2xf32>
ipu.output %z {tensor = "z"}
// CHECK: ipu.cast %short

// An input may hold NaN.
%b = ipu.input {tensor = "b", shape = [2], dtype = "f32"} : tensor<2xf32>
%rounded = ipu.round %b : tensor<2xf32>
%whole = ipu.cast %rounded {to = "i32"} : tensor<2xi32>
%w = ipu.cast %whole {to = "f32"} : tensor<2xf32>
ipu.output %w {tensor = "w"}
// CHECK: ipu.cast %whole
