// RUN: ipuc-opt %s | ipuc-opt | filecheck %s
// RUN: ipuc-opt %s --print-op-generic | ipuc-opt | filecheck %s

// CHECK: %x = onnx.input {tensor = "x", dims = ["batch", ""]} : tensor<?x3xf32>
%x = onnx.input {tensor = "x", dims = ["batch", ""]} : tensor<?x3xf32>
// CHECK: : !onnx.optional<!onnx.sequence<tensor<*x!onnx.string>>>
%s = onnx.input {tensor = "s"} : !onnx.optional<!onnx.sequence<tensor<*x!onnx.string>>>
// CHECK: : !onnx.map<i64, tensor<f32>>
%m = onnx.input {tensor = "m"} : !onnx.map<i64, tensor<f32>>
// CHECK: %w = onnx.parameter {tensor = "w", value = dense<3xf32, [-inf, nan, -0.0]>} : tensor<3xf32>
%w = onnx.parameter {tensor = "w", value = dense<3xf32, [-inf, nan, -0.0]>} : tensor<3xf32>
%top = onnx.Constant {value = dense<f32, 6.0>} : tensor<f32>
// CHECK: %clip = onnx.Clip %x, _, %top : !onnx.unknown
%clip = onnx.Clip %x, _, %top : !onnx.unknown
// CHECK: %n, %inv = onnx.LayerNormalization %x, %w {epsilon = 0.5} : !onnx.unknown, _, !onnx.unknown
%n, %inv = onnx.LayerNormalization %x, %w {axis = -1, epsilon = 0.5} : !onnx.unknown, _, !onnx.unknown
// CHECK: %c = onnx.custom %x {op_type = "Any", domain = "my", attrs = {k = #ipu.int<2>}} : !onnx.unknown
%c = onnx.custom %x {op_type = "Any", domain = "my", attrs = {k = #ipu.int<2>}} : !onnx.unknown
// CHECK:      %y = onnx.If %c {
// CHECK-NEXT:   onnx.yield %clip
// CHECK-NEXT: } {
// CHECK-NEXT:   onnx.yield %n
// CHECK-NEXT: } : !onnx.unknown
%y = onnx.If %c {
  onnx.yield %clip
} {
  onnx.yield %n
} : !onnx.unknown
// CHECK: onnx.output %y {tensor = "y", declared = tensor<?x3xf32>}
onnx.output %y {tensor = "y", declared = tensor<?x3xf32>}
