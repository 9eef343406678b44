// RUN: ipuc-opt %s -p cse | filecheck %s --check-prefixes=CHECK,CSE
// RUN: ipuc-opt %s -p dce | filecheck %s --check-prefixes=CHECK,DCE
// RUN: xdsl-opt %s -p canonicalize | filecheck %s --check-prefixes=CHECK,CANON

!here = !vertex.var<4xf32, [whole], grid [] from 0>
!there = !vertex.var<4xf32, [whole], grid [] from 1>

%x = vertex.input {tensor = "x", shape = [4]} : !here
%dead = vertex.run "popops::Map<tanh,float>"(%x) : !here
%a = vertex.exchange %x : !there
%b = vertex.exchange %x : !there
%sum = vertex.run "popops::Map<add,float>"(%a, %b) : !there
vertex.output %sum {tensor = "sum"}
// CHECK:      %x = vertex.input
// CHECK-NEXT: %a = vertex.exchange
// CSE:        "popops::Map<add,float>"(%a, %a)
// DCE:        "popops::Map<add,float>"(%a, %b)
// CANON:      "popops::Map<add,float>"(%a, %b)

// Allocated variables are not merged: between these two, their memory holds another.
%early = vertex.run "popops::Map<neg,float>"(%x) {addresses = [64]} : !here
vertex.output %early {tensor = "early"}
%between = vertex.run "popops::Map<abs,float>"(%x) {addresses = [64]} : !here
vertex.output %between {tensor = "between"}
%late = vertex.run "popops::Map<neg,float>"(%x) {addresses = [64]} : !here
vertex.output %late {tensor = "late"}
// CHECK:      vertex.output %late

// A run that another joins stays, though nothing uses it.
%head = vertex.run "popops::Map<exp,float>"(%x) : !here
%joined = vertex.run "popops::Map<exp,float>"(%a) {joins = true} : !there
vertex.host_store %joined {stream = "out"}
vertex.host_store %joined {stream = "out"}
vertex.barrier
// CHECK:      %head = vertex.run
// CHECK-NEXT: %joined = vertex.run
// CHECK-NEXT: vertex.host_store
// CHECK-NEXT: vertex.host_store
// CHECK-NEXT: vertex.barrier
