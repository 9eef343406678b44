// RUN: ipuc-opt %s -p 'ipu-apply-optimizer{optimizer="sgd:0.5,momentum=0.9"}' | filecheck %s
// RUN: ipuc-opt %s -p 'ipu-apply-optimizer{optimizer="adamw:0.5"}' | filecheck %s --check-prefixes=MOMENTS,ADAMW
// RUN: ipuc-opt %s -p 'ipu-apply-optimizer{optimizer="lamb:0.5"}' | filecheck %s --check-prefixes=MOMENTS,LAMB
// RUN: ipuc-opt %s -p 'ipu-apply-optimizer{optimizer="adam:0.5,mode=\"adamax\""}' | filecheck %s --check-prefix=ADAMAX
// RUN: ipuc-opt %s -p 'ipu-apply-optimizer{optimizer="sgd:0.5,clip_norm=2" accumulation=4}' | filecheck %s --check-prefix=ACCUMULATE
// RUN: ipuc-opt %s -p 'ipu-apply-optimizer{gradients=w loss_scaling=8.0}' | filecheck %s --check-prefix=UNSCALE

builtin.module attributes {ipu.ports = #ipu.ports<gradient "Gradient___w" {of = "w"}>} {
  %g = ipu.input {tensor = "g", shape = [3], dtype = "f32"} : tensor<3xf32>
  %w = ipu.parameter {tensor = "w", value = dense<3xf32, [1.0, 2.0, 3.0]>} : tensor<3xf32>
  ipu.output %g {tensor = "Gradient___w"}
}

// CHECK-NOT: Gradient___w
// CHECK:     optimizer_state "Optimizer___velocity___w" {of = "w"}
// CHECK-NOT: Gradient___w
// CHECK:     ipu.parameter {tensor = "Optimizer___learning_rate"
// CHECK:     %[[V:.*]] = ipu.parameter {tensor = "Optimizer___velocity___w"
// CHECK:     %[[NEXT:.*]] = ipu.sub %w,
// CHECK:     ipu.assign %w, %[[NEXT]] attributes {ipu.optimizer = #ipu.text<"w">}
// CHECK:     ipu.assign %[[V]],

// AdamW and Lamb keep two moments, and add the decay to the direction, not to the gradient.
// MOMENTS:      %[[RATE:.*]] = ipu.parameter {tensor = "Optimizer___learning_rate"
// MOMENTS:      %[[BETA1:.*]] = ipu.parameter {tensor = "Optimizer___beta1"
// MOMENTS:      %[[BETA2:.*]] = ipu.parameter {tensor = "Optimizer___beta2"
// MOMENTS:      %[[EPSILON:.*]] = ipu.parameter {tensor = "Optimizer___epsilon"
// MOMENTS:      %[[DECAY:.*]] = ipu.parameter {tensor = "Optimizer___weight_decay"
// LAMB:         %[[LIMIT:.*]] = ipu.parameter {tensor = "Optimizer___max_weight_norm"
// MOMENTS:      %[[M:.*]] = ipu.parameter {tensor = "Optimizer___first_moment___w"
// MOMENTS:      %[[S:.*]] = ipu.parameter {tensor = "Optimizer___second_moment___w"
// MOMENTS:      ipu.mul %[[M]], %[[BETA1]] attributes
// MOMENTS:      %[[NEXT_M:.*]] = ipu.add
// MOMENTS:      ipu.mul %[[S]], %[[BETA2]] attributes
// MOMENTS:      %[[NEXT_S:.*]] = ipu.add
// MOMENTS:      %[[ROOT:.*]] = ipu.sqrt
// MOMENTS-NEXT: ipu.add %[[ROOT]], %[[EPSILON]] attributes
// MOMENTS-NEXT: %[[RATIO:.*]] = ipu.div
// MOMENTS-NEXT: %[[DECAYED:.*]] = ipu.mul %w, %[[DECAY]] attributes
// MOMENTS-NEXT: %[[DIRECTION:.*]] = ipu.add %[[RATIO]], %[[DECAYED]] attributes
// ADAMW-NEXT:   %[[CHANGE:.*]] = ipu.mul %[[DIRECTION]], %[[RATE]] attributes
// LAMB:         ipu.square %w
// LAMB:         ipu.square %[[DIRECTION]] attributes
// LAMB:         ipu.min %{{.*}}, %[[LIMIT]] attributes
// LAMB:         %[[TRUSTED:.*]] = ipu.mul %[[RATE]],
// LAMB-NEXT:    %[[CHANGE:.*]] = ipu.mul %[[DIRECTION]], %[[TRUSTED]] attributes
// MOMENTS-NEXT: %[[NEXT:.*]] = ipu.sub %w, %[[CHANGE]] attributes
// MOMENTS:      ipu.assign %w, %[[NEXT]]
// MOMENTS-NEXT: ipu.assign %[[M]], %[[NEXT_M]]
// MOMENTS-NEXT: ipu.assign %[[S]], %[[NEXT_S]]

// Adamax keeps the largest magnitude in place of the mean square, and so takes no root.
// ADAMAX:      %[[S:.*]] = ipu.parameter {tensor = "Optimizer___second_moment___w"
// ADAMAX:      ipu.abs
// ADAMAX-NEXT: %[[NEXT_S:.*]] = ipu.max
// ADAMAX-NOT:  ipu.sqrt
// ADAMAX:      ipu.assign %[[S]], %[[NEXT_S]]

// Every fourth run clips the mean gradient and steps. The others only add to the accumulator.
// ACCUMULATE:      %[[LIMIT:.*]] = ipu.parameter {tensor = "Optimizer___clip_norm_0", value = dense<f32, 2.0>}
// ACCUMULATE:      %[[COUNT:.*]] = ipu.parameter {tensor = "Optimizer___micro_batches"
// ACCUMULATE-NEXT: %[[THREE:.*]] = ipu.constant {value = dense<i32, 3>}
// ACCUMULATE-NEXT: %[[LAST:.*]] = ipu.equal %[[COUNT]], %[[THREE]] attributes
// ACCUMULATE:      %[[HELD:.*]] = ipu.parameter {tensor = "Optimizer___accumulator___w"
// ACCUMULATE-NEXT: %[[SUM:.*]] = ipu.add %[[HELD]], %g
// ACCUMULATE:      %[[MEAN:.*]], %[[SQUARES:.*]] = ipu.periodic %[[LAST]], %[[SUM]], {{.*}}period = 4
// ACCUMULATE:        %[[FOUR:.*]] = ipu.constant {value = dense<f32, 4.0>}
// ACCUMULATE-NEXT:   ipu.div %{{.*}}, %[[FOUR]] attributes
// ACCUMULATE:      %[[NORM:.*]] = ipu.sqrt %[[SQUARES]]
// ACCUMULATE:      ipu.div %[[LIMIT]], %[[NORM]] attributes
// ACCUMULATE:      %[[FACTOR:.*]] = ipu.where
// ACCUMULATE:      ipu.periodic %[[LAST]], %[[MEAN]], %w {{.*}}period = 4
// ACCUMULATE:        ipu.mul %{{.*}}, %[[FACTOR]]
// ACCUMULATE:        ipu.sub
// ACCUMULATE:      ipu.assign %[[HELD]],

// Without an optimizer, a gradient is only divided by the loss scaling.
// UNSCALE:      %[[SCALE:.*]] = ipu.constant {value = dense<f32, 8.0>}
// UNSCALE-NEXT: %[[G:.*]] = ipu.div %g, %[[SCALE]] attributes
// UNSCALE-NEXT: ipu.output %[[G]] {tensor = "Gradient___w"}
// UNSCALE-NOT:  ipu.assign
