// RUN: ipuc-opt %s -p cse | filecheck %s --check-prefixes=CHECK,CSE
// RUN: ipuc-opt %s -p dce | filecheck %s --check-prefixes=CHECK,DCE
// RUN: xdsl-opt %s -p canonicalize | filecheck %s --check-prefixes=CHECK,CANON

%x = onnx.input {tensor = "x"} : tensor<2xf32>
%go = onnx.input {tensor = "go"} : tensor<i1>
%w = onnx.parameter {tensor = "w", value = dense<2xf32, 1.0>} : tensor<2xf32>
%dead = onnx.Tanh %x : tensor<2xf32>
%undrawn = onnx.RandomNormalLike %x : tensor<2xf32>
%idle = onnx.If %go {
  onnx.yield %x
} {
  onnx.yield %x
} : tensor<2xf32>
%detached = onnx.graphcore %x {op_type = "Detach"} : tensor<2xf32>
// CHECK:      %w = onnx.parameter
// CHECK-NEXT: %a = onnx.Exp

%a = onnx.Exp %x : tensor<2xf32>
%b = onnx.Exp %x : tensor<2xf32>
%draw = onnx.RandomUniformLike %x : tensor<2xf32>
%another = onnx.RandomUniformLike %x : tensor<2xf32>
%y = onnx.Sum %a, %b, %draw, %another : tensor<2xf32>
onnx.output %y {tensor = "y"}
// CSE:        onnx.Sum %a, %a, %draw, %another
// DCE:        onnx.Sum %a, %b, %draw, %another
// CANON:      onnx.Sum %a, %b, %draw, %another

// What a custom op does is unknown.
%custom = onnx.custom %x {op_type = "Log", domain = "my"} : tensor<2xf32>
onnx.graphcore %x {op_type = "PrintTensor"}
// CHECK:      onnx.custom
// CHECK-NEXT: PrintTensor
