// RUN: ipuc-opt %s --split-input-file -p ipu-watch-overflow | filecheck %s

// CHECK: weight "w" {read_in_float16}
builtin.module attributes {ipu.ports = #ipu.ports<optimizer_state "Optimizer___loss_scaling">, ipu.watched} {
  %x = ipu.input {tensor = "x", shape = [2], dtype = "f16"} : tensor<2xf16>
  %w = ipu.parameter {tensor = "w", value = dense<2xf32, 1.0>} : tensor<2xf32>
  %scale = ipu.parameter {tensor = "Optimizer___loss_scaling", value = dense<f32, 8.0>} : tensor<f32>
  // CHECK: %half = ipu.cast %w {to = "f16"} : tensor
  %half = ipu.cast %w {to = "f16"} : tensor<2xf16>
  // A tanh gives 1 for an infinity, as for any large number.
  // CHECK: %product = ipu.mul %x, %half attributes {ipu.may_overflow}
  %product = ipu.mul %x, %half : tensor<2xf16>
  // CHECK: %y = ipu.tanh %product : tensor
  %y = ipu.tanh %product : tensor<2xf16>
  // CHECK: %seed = ipu.cast %scale {{.*}} attributes {ipu.may_overflow}
  %seed = ipu.cast %scale {to = "f16"} : tensor<f16>
  // CHECK: %gradient = ipu.mul %y, %seed attributes {ipu.may_overflow}
  %gradient = ipu.mul %y, %seed : tensor<2xf16>
  ipu.output %gradient {tensor = "gradient"}
}

// -----

// A module that was not converted is not watched.
// CHECK:     %square = ipu.mul
// CHECK-NOT: may_overflow
%x = ipu.input {tensor = "x", shape = [2], dtype = "f16"} : tensor<2xf16>
%square = ipu.mul %x, %x : tensor<2xf16>
%y = ipu.tanh %square : tensor<2xf16>
ipu.output %y {tensor = "y"}
