// RUN: ipuc-opt %s -p ipu-move-negations | filecheck %s

%a = ipu.input {tensor = "a", shape = [3, 2], dtype = "f32"} : tensor<3x2xf32>
%b = ipu.input {tensor = "b", shape = [3, 2], dtype = "f32"} : tensor<3x2xf32>
%sin = ipu.input {tensor = "sin", shape = [1, 4], dtype = "f32"} : tensor<1x4xf32>
%minus = ipu.neg %b : tensor<3x2xf32>
%turned = ipu.concat %minus, %a {axis = 1} : tensor<3x4xf32>
%y = ipu.mul %turned, %sin : tensor<3x4xf32>
// CHECK:      %[[MINUS:.*]] = ipu.neg %{{.*}} : tensor<1x2xf32>
// CHECK-NEXT: %[[PLAIN:.*]] = ipu.concat %b, %a
// CHECK-NEXT: %[[SIGNED:.*]] = ipu.concat %[[MINUS]], %{{.*}} : tensor<1x4xf32>
// CHECK-NEXT: ipu.mul %[[PLAIN]], %[[SIGNED]]

// This factor has no part for each part of the concat.
%scale = ipu.input {tensor = "scale", shape = [3, 1], dtype = "f32"} : tensor<3x1xf32>
%kept = ipu.neg %a : tensor<3x2xf32>
%joined = ipu.concat %kept, %b {axis = 1} : tensor<3x4xf32>
%z = ipu.mul %joined, %scale : tensor<3x4xf32>
// CHECK:      %z = ipu.mul %joined, %scale
ipu.output %y {tensor = "y"}
ipu.output %z {tensor = "z"}
