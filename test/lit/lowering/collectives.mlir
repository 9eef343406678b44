// RUN: ipuc compile %s --replicas 8 --tiles 4 --emit vertex | ipuc-opt | filecheck %s
// RUN: not ipuc compile %s --replicas 4 --emit vertex 2>&1 | filecheck %s --check-prefix=COUNT
// RUN: sed 's/group_size = 2/group_size = 3/' %s | not ipuc-opt 2>&1 | filecheck %s --check-prefix=GROUP

%x = ipu.input {tensor = "x", shape = [5], dtype = "f32"} : tensor<5xf32>
%mean = ipu.replicated_all_reduce %x {operator = "mean", replicas = 8} : tensor<5xf32>
%part = ipu.replicated_reduce_scatter %mean {group = "orthogonal", group_size = 2, replicas = 8} : tensor<3xf32>
%all = ipu.replicated_all_gather %part {replicas = 8} : tensor<24xf32>
ipu.output %all {tensor = "y"}

// CHECK: ipu.replicas = #ipu.int<8>
// CHECK: vertex.replicated_all_reduce {{.*}}"mean"
// CHECK: vertex.replicated_reduce_scatter {{.*}}"orthogonal"
// CHECK: vertex.replicated_all_gather

// COUNT: needs replicas=8 (--replicas), not 4
// GROUP: groups of 3 do not divide 8 replicas
