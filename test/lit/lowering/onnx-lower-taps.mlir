// RUN: ipuc-opt %s -p onnx-lower-taps | filecheck %s

%x = onnx.input {tensor = "x"} : tensor<2xf32>
%h = onnx.Sum %x attributes {ipu.tap = #ipu.text<"h">} : tensor<2xf32>
%y = onnx.Sum %h : tensor<2xf32>
onnx.output %y {tensor = "y"}

// CHECK:      %h = ipu.tap %x {tensor = "h"}
// CHECK-NEXT: %y = onnx.Sum %h
