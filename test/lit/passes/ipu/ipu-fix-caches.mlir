// RUN: ipuc-opt %s -p 'ipu-fix-caches{batch=2}' | filecheck %s

builtin.module attributes {ipu.ports = #ipu.ports<state "past" {next = "present"}>} {
  %past = ipu.input {tensor = "past", shape = [2, 7, 4], dtype = "f32"} : tensor<2x7x4xf32>
  %new = ipu.input {tensor = "new", shape = [2, 1, 4], dtype = "f32"} : tensor<2x1x4xf32>
  %present = ipu.concat %past, %new {axis = 1} : tensor<2x8x4xf32>
  %y = ipu.exp %present : tensor<2x8x4xf32>
  ipu.output %y {tensor = "logits"}
  ipu.output %present {tensor = "present"}
}
// CHECK:      %[[SLOTS:.*]] = ipu.input {tensor = "cache_slots", shape = [2, 2], dtype = "i32"}
// CHECK-NEXT: %[[CACHE:.*]] = ipu.input {tensor = "past", shape = [2, 8, 4]
// CHECK:      %[[TWICE:.*]] = ipu.concat %new, %new {axis = 1}
// CHECK-NEXT: %[[WRITTEN:.*]] = ipu.scatter %[[CACHE]], %[[SLOTS]], %[[TWICE]] {axis = 1, batch_axes = 1}
// CHECK-NEXT: ipu.exp %[[WRITTEN]]
