// RUN: ipuc-opt %s -p ipu-pair-extremes | filecheck %s

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%lows = ipu.reduce %x {combiner = "min", axes = [1]} : tensor<2x1xf32>
%low = ipu.reduce %lows {combiner = "min", axes = [0]} : tensor<1x1xf32>
%highs = ipu.reduce %x {combiner = "max", axes = [1]} : tensor<2x1xf32>
%high = ipu.reduce %highs {combiner = "max", axes = [0]} : tensor<1x1xf32>
// CHECK:      %[[LOWS:.*]], %[[HIGHS:.*]] = ipu.extremes %x, %x {axes = [1]}
// CHECK-NEXT: ipu.extremes %[[LOWS]], %[[HIGHS]] {axes = [0]}

// No minimum has these axes.
%columns = ipu.reduce %x {combiner = "max", axes = [0]} : tensor<1x3xf32>
// CHECK-NEXT: ipu.reduce %x
ipu.output %low {tensor = "low"}
ipu.output %high {tensor = "high"}
ipu.output %columns {tensor = "columns"}
