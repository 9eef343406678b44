// RUN: ipuc-opt %s --split-input-file -p 'ipu-differentiate{loss="loss" gradients="x" of-parameters=true}' | filecheck %s

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%w = ipu.parameter {tensor = "w", value = dense<3xf32, [1.0, 2.0, 3.0]>} : tensor<3xf32>
%frozen = ipu.parameter {tensor = "frozen", value = dense<3xf32, 1.0>} : tensor<3xf32>
%stopped = ipu.detach %frozen : tensor<3xf32>
%shifted = ipu.add %x, %stopped : tensor<2x3xf32>
%y = ipu.mul %shifted, %w : tensor<2x3xf32>
%loss = ipu.reduce %y {combiner = "add", axes = [0, 1]} : tensor<1x1xf32>
ipu.output %loss {tensor = "loss"}

// CHECK:     %shifted = ipu.add %x, %frozen
// CHECK:     ipu.output %loss
// CHECK:     %[[BY_W:.*]] = ipu.mul %{{.*}}, %shifted : tensor<2x3xf32>
// CHECK:     ipu.reduce %[[BY_W]] {combiner = "add", axes = [0]}
// CHECK:     {tensor = "Gradient___x"}
// CHECK:     {tensor = "Gradient___w"}
// CHECK-NOT: Gradient___frozen

// -----

// The ops of a rule move to the backward pass, where they read the real gradient.
%x = ipu.input {tensor = "x", shape = [1], dtype = "f32"} : tensor<1xf32>
%g = ipu.cotangents %x {rule = 0} : tensor<1xf32>
%y = ipu.surrogate %x, %g : tensor<1xf32>
%dx = ipu.sin %g : tensor<1xf32>
ipu.gradient_rule %dx {rule = 0}
%loss = ipu.exp %y : tensor<1xf32>
ipu.output %loss {tensor = "loss"}

// CHECK:      %loss = ipu.exp %x
// CHECK:      %[[BY_Y:.*]] = ipu.mul %{{.*}}, %loss
// CHECK:      %[[KEPT:.*]] = ipu.where %{{.*}}, %{{.*}}, %[[BY_Y]]
// CHECK-NEXT: %[[BY_X:.*]] = ipu.sin %[[KEPT]]
// CHECK-NEXT: ipu.output %[[BY_X]] {tensor = "Gradient___x"}
