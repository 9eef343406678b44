// RUN: ipuc-opt %s --split-input-file -p ipu-inplace,ipu-to-vertex,vertex-allocate | filecheck %s
// RUN: ipuc-opt %s --split-input-file -p 'ipu-inplace,ipu-to-vertex{explain_inplace=true}' 2>&1 >/dev/null | filecheck %s --check-prefix WHY

// The chain stays at the address of the preferred operand.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
  %y = ipu.input {tensor = "y", shape = [4], dtype = "f32"} : tensor<4xf32>
  %a = ipu.sub %x, %y {inplace_priorities = [1, 2]} : tensor<4xf32>
  %b = ipu.exp %a : tensor<4xf32>
  ipu.output %b {tensor = "out_b"}
}
// CHECK-LABEL: builtin.module
// CHECK: tensor = "y"{{.*}}addresses = [[AT:.[0-9]+.]]
// CHECK: Map<sub,float>{{.*}}inplace = 1{{.*}}addresses = [[AT]]
// CHECK: Map<exp,float>{{.*}}inplace = 0{{.*}}addresses = [[AT]]

// -----

// A slice has to be copied first. The vertex overwrites the copy.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 4}>} {
  %x = ipu.input {tensor = "x", shape = [8], dtype = "f32"} : tensor<8xf32>
  %a = ipu.exp %x : tensor<8xf32>
  %v = ipu.slice %a {starts = [0], stops = [8], steps = [2]} : tensor<4xf32>
  %b = ipu.log %v : tensor<4xf32>
  ipu.output %b {tensor = "out_b"}
}
// CHECK-LABEL: builtin.module
// CHECK: vertex.exchange{{.*}}addresses = [[AT:.[0-9]+.]]
// CHECK: Map<log,float>{{.*}}addresses = [[AT]]
// WHY-NOT: ipu.sub
// WHY-NOT: ipu.exp
// WHY: ipu.log %b: dropped; the layouts
