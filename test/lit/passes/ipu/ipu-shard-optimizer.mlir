// RUN: ipuc-opt %s -p 'ipu-apply-optimizer{optimizer="lamb:0.5"},ipu-shard-optimizer{shard_optimizer=true}' | filecheck %s

builtin.module attributes {ipu.replicas = #ipu.int<4>, ipu.ports = #ipu.ports<gradient "Gradient___w" {of = "w"}>} {
  %g = ipu.input {tensor = "g", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
  %w = ipu.parameter {tensor = "w", value = dense<2x3xf32, 1.0>} : tensor<2x3xf32>
  ipu.output %g {tensor = "Gradient___w"}
}

// Six elements make four shards of two, and the last is padding.
// CHECK: ipu.parameter {tensor = "Optimizer___first_moment___w", {{.*}}shards = 4{{.*}} : tensor<2xf32>
// CHECK: ipu.replicated_reduce_scatter %g {operator = "mean", replicas = 4}{{.*}} : tensor<2xf32>
// CHECK: ipu.replicated_reduce_scatter %w {operator = "local"

// A norm leaves the padding out, and sums over the replicas.
// CHECK: ipu.where
// CHECK: ipu.replicated_all_reduce {{.*}} : tensor<f32>

// CHECK: ipu.replicated_all_gather {{.*}} : tensor<8xf32>
// CHECK: ipu.assign %w,
