// RUN: ipuc-opt %s --split-input-file -p onnx-lower-taps | filecheck %s

// A gradient marker keeps its name and its node. A sum without the mark is left alone.
%x = onnx.input {tensor = "x"} : tensor<2xf32>
%h = onnx.Sum %x attributes {ipu.tap = #ipu.text<"h">} : tensor<2xf32> loc("h"("Tap"))
%y = onnx.Sum %h : tensor<2xf32>
onnx.output %y {tensor = "y"}
// CHECK:      %h = ipu.tap %x {tensor = "h"} : tensor<2xf32> loc("h"("Tap"))
// CHECK-NEXT: %y = onnx.Sum %h : tensor<2xf32>

// -----

// The tiles hold neither float64 nor an open shape, so these become plain sums, for the host.
%x = onnx.input {tensor = "x"} : tensor<2xf64>
%v = onnx.input {tensor = "v"} : tensor<?xf32>
%wide = onnx.Sum %x attributes {ipu.tap = #ipu.text<"wide">} : tensor<2xf64>
%open = onnx.Sum %v attributes {ipu.tap = #ipu.text<"open">} : tensor<?xf32>
onnx.output %wide {tensor = "y"}
onnx.output %open {tensor = "z"}
// CHECK:      %wide = onnx.Sum %x : tensor<2xf64>
// CHECK-NEXT: %open = onnx.Sum %v : tensor<?xf32>
