// RUN: ipuc-opt %s -p vertex-link-entries,vertex-allocate | ipuc-opt | filecheck %s

// Both entry points hold the ones. Only the first reads the state, and only the second the twos.
builtin.module attributes {ipu.target = #ipu.target<{tiles = 2}>} {
  builtin.module @first attributes {ipu.ports = #ipu.ports<state "s">} {
    %s = vertex.parameter {tensor = "s", shape = [4], value = dense<4xf32, 0.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
    %ones = vertex.constant {value = dense<4xf32, 1.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
    %y = vertex.run "popops::Map<add,float>"(%s, %ones) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
    vertex.output %y {tensor = "y"}
  }
  builtin.module @second {
    %twos = vertex.constant {value = dense<4xf32, 2.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
    %ones = vertex.constant {value = dense<4xf32, 1.0>} : !vertex.var<4xf32, [g0:2], grid [2] from 0>
    %y = vertex.run "popops::Map<add,float>"(%twos, %ones) : !vertex.var<4xf32, [g0:2], grid [2] from 0>
    vertex.output %y {tensor = "y"}
  }
}
// CHECK-LABEL: builtin.module @first
// CHECK:       vertex.parameter {{.*}}addresses = [0]
// CHECK-NEXT:  vertex.constant {{.*}}1.0>{{.*}}addresses = [8]
// CHECK-NEXT:  vertex.constant {{.*}}2.0>{{.*}}addresses = [16]
// CHECK-NEXT:  vertex.run {{.*}}addresses = [24]
// CHECK-LABEL: builtin.module @second
// CHECK-NEXT:  state "s"
// CHECK:       vertex.parameter {{.*}}addresses = [0]
// CHECK-NEXT:  vertex.constant {{.*}}1.0>{{.*}}addresses = [8]
// CHECK-NEXT:  vertex.constant {{.*}}2.0>{{.*}}addresses = [16]
// CHECK-NEXT:  vertex.run {{.*}}addresses = [24]
