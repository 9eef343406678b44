// RUN: ipuc-opt %s --load %S/expand_powers.py -p expand-powers | filecheck %s
// RUN: ipuc-opt %s --load %S/expand_powers.py -p 'expand-powers{limit=4}' | filecheck %s --check-prefix KEPT

%x = ipu.input {tensor = "x", shape = [512, 512], dtype = "f32"} : tensor<512x512xf32>
%five = ipu.constant {value = dense<f32, 5.0>} : tensor<f32>
%y = ipu.pow %x, %five : tensor<512x512xf32>
ipu.output %y {tensor = "y"}

// CHECK:      %[[SQUARE:.*]] = ipu.mul %x, %x
// CHECK-NEXT: %[[FOURTH:.*]] = ipu.mul %[[SQUARE]], %[[SQUARE]]
// CHECK-NEXT: %[[FIFTH:.*]] = ipu.mul %[[FOURTH]], %x
// CHECK-NEXT: ipu.output %[[FIFTH]]

// KEPT: ipu.pow %x, %five
