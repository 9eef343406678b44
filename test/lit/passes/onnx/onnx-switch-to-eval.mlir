// RUN: ipuc-opt %s -p onnx-switch-to-eval | filecheck %s

%x = onnx.input {tensor = "x"} : tensor<4x2xf32>
%v = onnx.input {tensor = "v"} : tensor<2xf32>
%on = onnx.Constant {value = dense<i1, true>} : tensor<i1>
%share = onnx.Constant {value = dense<f32, 0.5>} : tensor<f32>
%kept = onnx.Dropout %x, %share, %on : tensor<4x2xf32>
%y, %mean, %variance = onnx.BatchNormalization %kept, %v, %v, %v, %v {training_mode = 1} : tensor<4x2xf32>, tensor<2xf32>, tensor<2xf32>
onnx.output %y {tensor = "y"}
onnx.output %mean {tensor = "mean"}

// CHECK: onnx.Dropout %x : tensor<4x2xf32>
// CHECK-NEXT: onnx.BatchNormalization
// CHECK-NOT: training_mode
// CHECK-SAME: : tensor<4x2xf32>
// CHECK: onnx.output %v {tensor = "mean"}
