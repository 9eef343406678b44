// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{dims must hold 2 names, one for each axis}}
%x = onnx.input {tensor = "x", dims = ["batch"]} : tensor<?x3xf32>

// -----
// expected-error @below {{the result should be tensor<2xf32>, not tensor<3xf32>}}
%c = onnx.Constant {value = dense<2xf32, 0.0>} : tensor<3xf32>

// -----
// expected-error @below {{the result should be tensor<2xf32>, not tensor<2xf16>}}
%w = onnx.parameter {tensor = "w", value = dense<2xf32, 0.0>} : tensor<2xf16>

// -----
%x = onnx.input {tensor = "x"} : tensor<2x3xf32>
// expected-error @below {{output 'y' is declared as tensor<?x4xf32>, but comes out as tensor<2x3xf32>}}
onnx.output %x {tensor = "y", declared = tensor<?x4xf32>}

// -----
%c = onnx.input {tensor = "c"} : tensor<i1>
%y = onnx.If %c {
  // expected-error @below {{an output cannot stand in a subgraph}}
  onnx.output %c {tensor = "y"}
  onnx.yield %c
} {
  onnx.yield %c
} : tensor<i1>

// -----
%c = onnx.input {tensor = "c"} : tensor<i1>
// expected-error @below {{a subgraph must be one block that ends in onnx.yield}}
%y = onnx.If %c {
  onnx.yield %c
^second:
  onnx.yield %c
} {
  onnx.yield %c
} : tensor<i1>
