// RUN: ipuc-opt %s -p 'onnx-keep-parameters{constant-weights=false}' | filecheck %s

%w = onnx.parameter {tensor = "w", value = dense<2xf32, [1.0, 2.0]>} : tensor<2xf32>
%scales = onnx.parameter {tensor = "scales", value = dense<1xf32, 2.0>} : tensor<1xf32>
%y = onnx.Resize %w, _, %scales : tensor<4xf32>
onnx.output %y {tensor = "y"}

// CHECK: ipu.parameter {tensor = "w"
// CHECK: onnx.parameter {tensor = "scales"
