// RUN: ipuc-opt %s --split-input-file -p vertex-share-syncs | filecheck %s
// RUN: ipuc-opt %s --split-input-file -p 'vertex-share-syncs{memory-share=0.0}' | filecheck %s --check-prefix=FULL

// A bias travels with the operand of the vertex before its own, if there is room for it.
!here = !vertex.var<4xf32, [whole], grid [] from 0>
!there = !vertex.var<4xf32, [whole], grid [] from 1>
%x = vertex.input {tensor = "x", shape = [4]} : !here
%moved = vertex.exchange %x : !there
%a = vertex.run "popops::Map<exp,float>"(%moved) : !there
%bias = vertex.constant {value = dense<4xf32, [1.0, 2.0, 3.0, 4.0]>} : !here
%fetched = vertex.exchange %bias : !there
%y = vertex.run "popops::Map<add,float>"(%a, %fetched) : !there
// CHECK:      %moved = vertex.exchange
// CHECK-NEXT: %bias = vertex.constant
// CHECK-NEXT: %fetched = vertex.exchange
// CHECK-NEXT: %a = vertex.run
// FULL:       %moved = vertex.exchange
// FULL-NEXT:  %a = vertex.run

// -----

// Two chains go in step. A vertex that overwrites %x waits for the exchange that reads it.
!here = !vertex.var<4xf32, [whole], grid [] from 0>
!there = !vertex.var<4xf32, [whole], grid [] from 1>
%x = vertex.input {tensor = "x", shape = [4]} : !here
%a = vertex.run "popops::Map<exp,float>"(%x) : !here
%a1 = vertex.exchange %a : !there
%a2 = vertex.run "popops::Map<neg,float>"(%a1) : !there
%b = vertex.run "popops::Map<tanh,float>"(%x) : !here
%b1 = vertex.exchange %b : !there
%copy = vertex.exchange %x : !there
%over = vertex.run "popops::Map<abs,float>"(%x) {inplace = 0} : !here
// CHECK:      %a = vertex.run
// CHECK-NEXT: %b = vertex.run
// CHECK-NEXT: %a1 = vertex.exchange
// CHECK-NEXT: %b1 = vertex.exchange
// CHECK-NEXT: %copy = vertex.exchange
// CHECK-NEXT: %a2 = vertex.run
// CHECK-NEXT: %over = vertex.run
