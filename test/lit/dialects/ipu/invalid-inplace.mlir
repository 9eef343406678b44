// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{there is no operand 1 to overwrite}}
%a = ipu.exp %x {inplace = 1} : tensor<4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{expected 1 in-place priorities, not 2}}
%a = ipu.exp %x {inplace_priorities = [1, 2]} : tensor<4xf32>

// -----

%k = ipu.constant {value = dense<4xf32, [1.0, 2.0, 3.0, 4.0]>} : tensor<4xf32>
// expected-error @below {{cannot work in place: the operand is a constant}}
%a = ipu.exp %k {inplace = 0} : tensor<4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
ipu.output %x {tensor = "out_x"}
// expected-error @below {{cannot work in place: the operand is returned}}
%a = ipu.exp %x {inplace = 0} : tensor<4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%v = ipu.flip %x {axes = [0]} : tensor<4xf32>
// expected-error @below {{cannot work in place: the operand is read later}}
%a = ipu.exp %x {inplace = 0} : tensor<4xf32>
%b = ipu.log %v : tensor<4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{cannot work in place: the operand overlaps}}
%a = ipu.add %x, %x {inplace = 0} : tensor<4xf32>

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%y = ipu.input {tensor = "y", shape = [1], dtype = "f32"} : tensor<1xf32>
// expected-error @below {{cannot work in place: the operand is broadcast}}
%a = ipu.add %x, %y {inplace = 1} : tensor<4xf32>

// -----

%w = ipu.parameter {tensor = "w", value = dense<4xf32, [1.0, 2.0, 3.0, 4.0]>} : tensor<4xf32>
// expected-error @below {{cannot work in place: the operand is a parameter}}
%a = ipu.exp %w {inplace = 0} : tensor<4xf32>
%b = ipu.neg %a : tensor<4xf32>
ipu.assign %w, %b
