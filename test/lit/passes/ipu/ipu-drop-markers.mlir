// RUN: ipuc-opt %s -p ipu-drop-markers | filecheck %s
// RUN: ipuc-opt %s -p 'ipu-drop-markers{loss="y"}' | filecheck %s --check-prefix LOSS

%x = ipu.input {tensor = "x", shape = [1], dtype = "f32"} : tensor<1xf32>
%rounded = ipu.round %x : tensor<1xf32>
%smooth = ipu.tanh %x : tensor<1xf32>
%through = ipu.surrogate %rounded, %smooth : tensor<1xf32>
%stopped = ipu.detach %x : tensor<1xf32>
%g = ipu.cotangents %x {rule = 0} : tensor<1xf32>
%reversed = ipu.neg %g : tensor<1xf32>
ipu.gradient_rule %reversed {rule = 0}
%y = ipu.mul %through, %stopped : tensor<1xf32>
ipu.output %y {tensor = "y"}

// The stand-in goes with its marker, and so does a rule.
// CHECK:      %rounded = ipu.round %x
// CHECK-NEXT: %y = ipu.mul %rounded, %x

// LOSS: %through = ipu.surrogate %rounded, %smooth
// LOSS: %g = ipu.cotangents %x {rule = 0}
// LOSS: ipu.gradient_rule %reversed {rule = 0}
// LOSS: %y = ipu.mul %through, %stopped
