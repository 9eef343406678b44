// RUN: ipuc-opt %s -p ipu-keep-state | filecheck %s

// CHECK: state "keys" {narrowed}
builtin.module attributes {ipu.ports = #ipu.ports<state "h" {next = "next"}, state "keys">} {
  %h = ipu.input {tensor = "h", shape = [4], dtype = "f32"} : tensor<4xf32>
  // CHECK:      %[[H:.*]] = ipu.parameter {tensor = "h", value = dense<4xf32, 0.0>}

  // It is only read in float16, and so is held in float16.
  %keys = ipu.input {tensor = "keys", shape = [4], dtype = "f32"} : tensor<4xf32>
  %half = ipu.cast %keys {to = "f16"} : tensor<4xf16>
  // CHECK-NEXT: %[[KEYS:.*]] = ipu.parameter {tensor = "keys", value = dense<4xf16, 0.0>}

  %next = ipu.exp %h : tensor<4xf32>
  ipu.output %next {tensor = "next"}
  ipu.output %half {tensor = "y"}
  // CHECK-NEXT: %[[NEXT:.*]] = ipu.exp %[[H]]
  // CHECK-NEXT: ipu.assign %[[H]], %[[NEXT]]
  // CHECK-NEXT: ipu.output %[[KEYS]] {tensor = "y"}
}
