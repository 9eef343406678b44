// RUN: ipuc-opt %s -p vertex-reuse-exchanges | filecheck %s
// RUN: ipuc-opt %s -p 'vertex-reuse-exchanges{memory-share=0.0}' | filecheck %s --check-prefix=FULL

// The first copy serves both readers if there is room, so neither may overwrite it.
!here = !vertex.var<4xf32, [whole], grid [] from 0>
!there = !vertex.var<4xf32, [whole], grid [] from 1>
!beyond = !vertex.var<4xf32, [whole], grid [] from 2>
%x = vertex.input {tensor = "x", shape = [4]} : !here
%first = vertex.exchange %x : !there
%a = vertex.run "popops::Map<exp,float>"(%first) {inplace = 0} : !there
%second = vertex.exchange %x : !there
%b = vertex.run "popops::Map<add,float>"(%a, %second) {inplace = 0} : !there
%other = vertex.exchange %x : !beyond
%c = vertex.run "popops::Map<neg,float>"(%other) : !beyond
// CHECK:      %a = vertex.run "popops::Map<exp,float>"(%first) :
// CHECK-NEXT: %b = vertex.run "popops::Map<add,float>"(%a, %first) {inplace = 0}
// CHECK-NEXT: %other = vertex.exchange
// FULL:       %second = vertex.exchange
