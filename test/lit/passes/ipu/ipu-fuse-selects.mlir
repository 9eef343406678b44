// RUN: ipuc-opt %s -p ipu-fuse-selects | filecheck %s

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%g = ipu.input {tensor = "g", shape = [4], dtype = "f32"} : tensor<4xf32>
%zero = ipu.constant {value = dense<f32, 0.0>} : tensor<f32>
%half = ipu.constant {value = dense<f32, 0.5>} : tensor<f32>
%two = ipu.constant {value = dense<f32, 2.0>} : tensor<f32>

%positive = ipu.greater %x, %zero : tensor<4xi1>
%slope = ipu.where %positive, %g, %zero : tensor<4xf32>
ipu.output %slope {tensor = "slope"}
// CHECK: %slope = ipu.where_positive %x, %g

// Another threshold stays as it is.
%large = ipu.greater %x, %half : tensor<4xi1>
%other = ipu.where %large, %g, %zero : tensor<4xf32>
ipu.output %other {tensor = "other"}
// CHECK: %other = ipu.where %large, %g, %zero

%seed = ipu.seed : tensor<ui64>
%drawn = ipu.random %seed {shape = [4]} : tensor<4xf32>
%kept = ipu.greater_equal %drawn, %half : tensor<4xi1>
%factor = ipu.where %kept, %two, %zero : tensor<4xf32>
%dropped = ipu.mul %x, %factor : tensor<4xf32>
ipu.output %dropped {tensor = "dropped"}
// CHECK:      %seed = ipu.seed
// CHECK-NEXT: %dropped = ipu.drop %x, %seed {ratio = 0.5, scale = 2.0}
