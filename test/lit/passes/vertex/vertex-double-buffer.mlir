// RUN: ipuc-opt %s --split-input-file -p vertex-double-buffer,vertex-allocate | filecheck %s

// The second shift lands in the carried variable, and the odd one follows the loop.
!ring = !vertex.var<2x4xf32, [g0:1, whole], grid [2] from 0>
!index = !vertex.var<i32, [], grid [] from 0>
%x = vertex.input {tensor = "x", shape = [2, 4]} : !ring
%y = vertex.loop %x {count = 5} {
^bb0(%i: !index, %old: !ring):
  %new = vertex.exchange %old[flip [0]] : !ring
  vertex.yield %new
} : !ring
vertex.output %y {tensor = "y"}
// CHECK:      vertex.loop %x {count = 2, addresses = [0,
// CHECK:      vertex.exchange {{.*}} {addresses = [16]}
// CHECK-NEXT: vertex.exchange {{.*}} {addresses = [0]}
// CHECK-NEXT: vertex.yield
// CHECK-NEXT: }
// CHECK-NEXT: vertex.exchange

// -----

// The old value is dead before the exchange, so one copy of the body will do.
!ring = !vertex.var<2x4xf32, [g0:1, whole], grid [2] from 0>
!index = !vertex.var<i32, [], grid [] from 0>
%x = vertex.input {tensor = "x", shape = [2, 4]} : !ring
%y = vertex.loop %x {count = 5} {
^bb0(%i: !index, %old: !ring):
  %exp = vertex.run "popops::Map<exp,float>"(%old) : !ring
  %new = vertex.exchange %exp[flip [0]] : !ring
  vertex.yield %new
} : !ring
vertex.output %y {tensor = "y"}
// CHECK:      vertex.loop %x {count = 5, addresses = [0,
// CHECK:      vertex.exchange {{.*}} {addresses = [0]}
// CHECK-NEXT: vertex.yield
