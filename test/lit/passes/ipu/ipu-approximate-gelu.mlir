// RUN: ipuc-opt %s -p 'ipu-approximate-gelu{approximate_gelu=true}' | filecheck %s
// RUN: ipuc-opt %s -p ipu-approximate-gelu | filecheck %s --check-prefix OFF

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%y = ipu.gelu_erf %x : tensor<4xf32>
ipu.output %y {tensor = "y"}
// CHECK:     ipu.gelu %x
// CHECK-NOT: ipu.gelu_erf
// OFF:       ipu.gelu_erf %x
