// RUN: ipuc-opt %s -p 'ipu-convert-to-float8{precision=float8 largest=400.0}' | filecheck %s

builtin.module attributes {ipu.target = #ipu.target<{name = "c600", float8_units = 16}>} {
  // Twice 400 needs a scale of 4, and the weights one of 1 / 64.
  %x = ipu.input {tensor = "x", shape = [2, 32], dtype = "f16"} : tensor<2x32xf16>
  %w = ipu.constant {value = dense<32x4xf16, 2.0>} : tensor<32x4xf16>
  // CHECK:     ipu.constant {value = dense<f16, 0.25>}
  // CHECK:     ipu.to_float8 %x, {{.*}} : tensor<2x32xf8E4M3FNUZ>
  // CHECK:     dense<32x4xf8E4M3FNUZ, 128.0>
  // CHECK:     ipu.matmul {{.*}} {log2_scale = -4} : tensor<2x4xf16>
  %y = ipu.matmul %x, %w : tensor<2x4xf16>

  // Too few input channels for the matrix engine.
  %v = ipu.constant {value = dense<4x4xf16, 1.0>} : tensor<4x4xf16>
  // CHECK-NOT: log2_scale
  %z = ipu.matmul %y, %v : tensor<2x4xf16>
  ipu.output %z {tensor = "z"}
}
