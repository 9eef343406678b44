// RUN: ipuc-opt %s -p ipu-merge-collectives | filecheck %s

builtin.module attributes {ipu.replicas = #ipu.int<2>} {
  %x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
  %y = ipu.input {tensor = "y", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
  %h = ipu.input {tensor = "h", shape = [4], dtype = "f16"} : tensor<4xf16>

  // Two that are alike merge, and the reader of the first waits.
  %a = ipu.replicated_all_reduce %x {replicas = 2} : tensor<4xf32>
  %e = ipu.exp %a : tensor<4xf32>
  %b = ipu.replicated_all_reduce %y {replicas = 2} : tensor<2x3xf32>
  // CHECK:      %a, %b = ipu.replicated_all_reduce %x, %y {replicas = 2}
  // CHECK-NEXT: %e = ipu.exp %a

  // One that needs an earlier result stays apart, as do another type and another operator.
  %c = ipu.replicated_all_reduce %e {replicas = 2} : tensor<4xf32>
  %d = ipu.replicated_all_reduce %h {replicas = 2} : tensor<4xf16>
  %m = ipu.replicated_all_reduce %x {operator = "max", replicas = 2} : tensor<4xf32>
  // CHECK-NEXT: %c = ipu.replicated_all_reduce %e {
  // CHECK-NEXT: %d = ipu.replicated_all_reduce %h {
  // CHECK-NEXT: %m = ipu.replicated_all_reduce %x {
}
