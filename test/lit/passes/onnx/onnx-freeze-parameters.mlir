// RUN: ipuc-opt %s -p 'onnx-freeze-parameters{keep="b"}' | filecheck %s
// RUN: not ipuc-opt %s -p 'onnx-freeze-parameters{keep="c"}' 2>&1 | filecheck %s --check-prefix UNKNOWN

// CHECK: %w = onnx.Constant {value = dense<2xf32, [1.0, 2.0]>}
%w = onnx.parameter {tensor = "w", value = dense<2xf32, [1.0, 2.0]>} : tensor<2xf32>
// CHECK: %b = onnx.parameter {tensor = "b"
%b = onnx.parameter {tensor = "b", value = dense<2xf32, [3.0, 4.0]>} : tensor<2xf32>

// UNKNOWN: the model has no parameter 'c'
