// RUN: ipuc-opt %s --split-input-file -p vertex-fuse-elementwise | ipuc-opt --split-input-file | filecheck %s

// A cast, a bias and a SiLU, whose operand has two readers, take one launch and one variable.
!f = !vertex.var<2x4xf32, [g0:1, whole], grid [2] from 0>
!h = !vertex.var<2x4xf16, [g0:1, whole], grid [2] from 0>
%x = vertex.input {tensor = "x", shape = [2, 4]} : !f
%b = vertex.input {tensor = "b", shape = [1, 4]} : !vertex.var<1x4xf16, [whole, whole], grid [2] from 0>
%half = vertex.run "popops::Cast<float,half>"(%x) : !h loc("dense"("Gemm"))
%sum = vertex.run "popops::Map<add,half>"(%half, %b) {inplace = 0} : !h loc("dense"("Gemm"))
%gate = vertex.run "popops::Map<sigmoid,half>"(%sum) : !h loc("gate"("Sigmoid"))
%y = vertex.run "popops::Map<mul,half>"(%sum, %gate) {inplace = 0} : !h loc("silu"("Mul"))
vertex.output %y {tensor = "y"}
// CHECK:      %b = vertex.input
// CHECK-NEXT: %y = vertex.run "popops::Expression" {operands = ["f32", "f16"], terms = [
// CHECK-SAME:   {function = "cast", dtype = "f16", reads = [0]},
// CHECK-SAME:   {function = "add", dtype = "f16", reads = [2, 1]},
// CHECK-SAME:   {function = "sigmoid", dtype = "f16", reads = [3]},
// CHECK-SAME:   {function = "mul", dtype = "f16", reads = [3, 4]}]}(%x, %b)
// CHECK-SAME:   {nodes = [{{.*}}["gate", "Sigmoid", ""], ["silu", "Mul", ""]]}
// CHECK-NEXT: vertex.output %y

// -----

// A value with a reader outside the group is stored. A chain of overwrites stays one.
!f = !vertex.var<4xf32, [whole], grid [] from 0>
%x = vertex.input {tensor = "x", shape = [4]} : !f
%a = vertex.run "popops::Map<neg,float>"(%x) {inplace = 0} : !f
%b = vertex.run "popops::Map<mul,float>" {scalars = [none, 2.0]}(%a) {inplace = 0} : !f
%c = vertex.run "popops::Map<exp,float>"(%b) : !f
vertex.output %b {tensor = "b"}
vertex.output %c {tensor = "c"}
// CHECK:      %b = vertex.run "popops::Expression" {{.*}}scalars = [none, 2.0]}]}(%x) {inplace = 0}
// CHECK-NEXT: %c = vertex.run "popops::Map<exp,float>"(%b)

// -----

// These stay: a term that would be repeated for each row, an integer division, whose padding must
// not be zero, a vertex that the user placed, and one before a barrier.
!i = !vertex.var<2x4xi32, [whole, whole], grid [] from 0>
!row = !vertex.var<1x4xi32, [whole, whole], grid [] from 0>
%x = vertex.input {tensor = "x", shape = [2, 4]} : !i
%r = vertex.input {tensor = "r", shape = [1, 4]} : !row
%small = vertex.run "popops::Map<abs,int>"(%r) : !row
%sum = vertex.run "popops::Map<add,int>"(%x, %small) : !i
%quotient = vertex.run "popops::Map<div,int>"(%x, %sum) : !i
%placed = vertex.run "popops::Map<neg,int>"(%quotient) attributes {tile.placed = #ipu.flag<true>} : !i
%before = vertex.run "popops::Map<neg,int>"(%placed) : !i
vertex.barrier
%after = vertex.run "popops::Map<neg,int>"(%before) : !i
vertex.output %after {tensor = "y"}
// CHECK:     %small = vertex.run
// CHECK-NOT: Expression
// CHECK:     vertex.output %after
