// RUN: ipuc-opt %s -p 'ipu-apply-optimizer{optimizer="sgd:0.5"},ipu-undo-skipped-steps' | filecheck %s
// RUN: ipuc-opt %s -p 'ipu-apply-optimizer{optimizer="sgd:0.5" accumulation=2},ipu-undo-skipped-steps' | filecheck %s --check-prefix=ACCUMULATE

builtin.module attributes {ipu.ports = #ipu.ports<gradient "Gradient___w" {of = "w"}, optimizer_state "Optimizer___loss_scaling">} {
  %g = ipu.input {tensor = "g", shape = [3], dtype = "f32"} : tensor<3xf32>
  %scale = ipu.parameter {tensor = "Optimizer___loss_scaling", value = dense<f32, 8.0>} : tensor<f32>
  %w = ipu.parameter {tensor = "w", value = dense<3xf32, [1.0, 2.0, 3.0]>} : tensor<3xf32>
  %mean = ipu.parameter {tensor = "mean", value = dense<3xf32, [0.0, 1.0, 0.0]>} : tensor<3xf32>
  %next = ipu.add %mean, %g : tensor<3xf32>
  ipu.assign %mean, %next
  ipu.output %g {tensor = "Gradient___w"}
}

// What the forward pass assigns keeps its value if the step overflows.
// CHECK-NOT:  {undone}
// CHECK:      %[[FLAG:.*]] = ipu.parameter {tensor = "Optimizer___overflowed"
// CHECK:      ipu.assign %[[FLAG]], %[[OVERFLOWED:[0-9]+]]
// CHECK:      %[[FINITE:.*]] = ipu.equal %[[OVERFLOWED]],
// CHECK-NEXT: %[[KEPT:.*]] = ipu.where %[[FINITE]], %next, %mean :
// CHECK-NEXT: ipu.assign %mean, %[[KEPT]]

// A step of several runs goes back to the value from before the first.
// ACCUMULATE:      %[[HELD:.*]] = ipu.parameter {tensor = "Optimizer___before___mean"
// ACCUMULATE:      %[[BEFORE:.*]] = ipu.where %{{.*}}, %mean, %[[HELD]] :
// ACCUMULATE-NEXT: ipu.assign %[[HELD]], %[[BEFORE]]
// ACCUMULATE:      %[[KEPT:.*]] = ipu.where %{{.*}}, %next, %[[BEFORE]] :
// ACCUMULATE-NEXT: ipu.assign %mean, %[[KEPT]]
