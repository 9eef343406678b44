// RUN: ipuc-opt %s -p onnx-expand-functions | filecheck %s

// CHECK-NOT: onnx.CenterCropPad
// CHECK:     onnx.Slice {{.*}} : tensor<2x4xf32>
// CHECK:     onnx.Relu {{.*}} : tensor<2x4xf32>
%x = onnx.input {tensor = "x"} : tensor<4x2xf32>
%shape = onnx.Constant {value = dense<2xi64, [2, 4]>} : tensor<2xi64>
%cropped = onnx.CenterCropPad %x, %shape : !onnx.unknown
%y = onnx.Relu %cropped : !onnx.unknown
onnx.output %y {tensor = "y"}
