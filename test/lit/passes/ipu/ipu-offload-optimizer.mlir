// RUN: ipuc-opt %s -p 'ipu-apply-optimizer{optimizer="sgd:0.5,momentum=0.9"},ipu-offload-optimizer{remote_optimizer=true}' | filecheck %s
// RUN: ipuc-opt %s -p 'ipu-apply-optimizer{optimizer="sgd:0.5,momentum=0.9" accumulation=4},ipu-offload-optimizer{remote_optimizer=true}' | filecheck %s --check-prefix=ACCUMULATE

builtin.module attributes {ipu.ports = #ipu.ports<gradient "Gradient___w" {of = "w"}>} {
  %g = ipu.input {tensor = "g", shape = [3], dtype = "f32"} : tensor<3xf32>
  %w = ipu.parameter {tensor = "w", value = dense<3xf32, 1.0>} : tensor<3xf32>
  ipu.output %g {tensor = "Gradient___w"}
}

// CHECK:      ipu.remote_buffer {buffer = "Optimizer___velocity___w"
// CHECK:      %[[OLD:.*]] = ipu.remote_load {buffer = "Optimizer___velocity___w"
// CHECK-NEXT: ipu.mul %[[OLD]],
// CHECK:      %[[NEW:.*]] = ipu.add
// CHECK-NEXT: ipu.remote_store %[[NEW]] {buffer = "Optimizer___velocity___w"}

// The accumulator stays on the chip, and only a run that steps moves the velocity.
// ACCUMULATE: ipu.parameter {tensor = "Optimizer___accumulator___w"
// ACCUMULATE: ipu.periodic
// ACCUMULATE:   ipu.remote_load
// ACCUMULATE:   ipu.remote_store
// ACCUMULATE:   ipu.yield
