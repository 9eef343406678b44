// RUN: ipuc-opt %s -p 'ipu-apply-optimizer{optimizer="sgd:0.5,momentum=0.9"}' | filecheck %s

%g = ipu.input {tensor = "g", shape = [3], dtype = "f32"} : tensor<3xf32>
%w = ipu.parameter {tensor = "w", value = dense<3xf32, [1.0, 2.0, 3.0]>} : tensor<3xf32>
ipu.output %g {tensor = "Gradient___w"}

// CHECK-NOT: Gradient___w
// CHECK:     ipu.parameter {tensor = "Optimizer___learning_rate"
// CHECK:     %[[V:.*]] = ipu.parameter {tensor = "Optimizer___velocity___w"
// CHECK:     %[[NEXT:.*]] = ipu.sub %w,
// CHECK:     ipu.assign %w, %[[NEXT]]
// CHECK:     ipu.assign %[[V]],
