// RUN: ipuc-opt %s | ipuc-opt | filecheck %s
// RUN: ipuc-opt %s --print-op-generic | ipuc-opt | filecheck %s

%x = ipu.input {tensor = "x", shape = [2, 5], dtype = "f32"} : tensor<2x5xf32>
// CHECK: %x = ipu.input {tensor = "x", shape = [2, 5], dtype = "f32"} : tensor<2x5xf32>
%mean = ipu.replicated_all_reduce %x {operator = "mean", replicas = 4} : tensor<2x5xf32>
// CHECK-NEXT: %mean = ipu.replicated_all_reduce %x {operator = "mean", replicas = 4} : tensor<2x5xf32>
%chunk = ipu.replicated_reduce_scatter %x {replicas = 4} : tensor<3xf32>
// CHECK-NEXT: %chunk = ipu.replicated_reduce_scatter %x {replicas = 4} : tensor<3xf32>
%joined = ipu.replicated_all_gather %x {group = "consecutive", group_size = 2, replicas = 4} : tensor<20xf32>
// CHECK-NEXT: %joined = ipu.replicated_all_gather %x {group = "consecutive", group_size = 2, replicas = 4} : tensor<20xf32>
%a, %b = ipu.all_reduce %x, %mean {ipus = [0, 1], identical_gradients = true} : tensor<2x5xf32>, tensor<2x5xf32>
// CHECK-NEXT: %a, %b = ipu.all_reduce %x, %mean {ipus = [0, 1], identical_gradients = true} : tensor<2x5xf32>, tensor<2x5xf32>
