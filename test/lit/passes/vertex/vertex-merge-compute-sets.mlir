// RUN: ipuc-opt %s --split-input-file -p vertex-merge-compute-sets | filecheck %s

// A run moves up with the exchange that feeds it. One that needs a result waits.
%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [whole], grid [] from 0>
%a = vertex.run "popops::Map<neg,float>"(%x) : !vertex.var<4xf32, [whole], grid [] from 0>
%moved = vertex.exchange %a : !vertex.var<4xf32, [whole], grid [] from 2>
%c = vertex.run "popops::Map<neg,float>"(%moved) : !vertex.var<4xf32, [whole], grid [] from 2>
%y = vertex.exchange %x : !vertex.var<4xf32, [whole], grid [] from 1>
%b = vertex.run "popops::Map<neg,float>"(%y) : !vertex.var<4xf32, [whole], grid [] from 1>
// CHECK: %y = vertex.exchange
// CHECK-NEXT: %a = {{.*}}(%x) :
// CHECK-NEXT: %b = {{.*}}(%y) {joins = true}
// CHECK-NEXT: %moved = vertex.exchange
// CHECK-NEXT: %c = {{.*}}(%moved) :

// -----

%x = vertex.input {tensor = "x", shape = [4]} : !vertex.var<4xf32, [whole], grid [] from 0>
%y = vertex.exchange %x : !vertex.var<4xf32, [whole], grid [] from 1>
%a = vertex.run "popops::Map<neg,float>"(%x) : !vertex.var<4xf32, [whole], grid [] from 0>
vertex.barrier %a
%b = vertex.run "popops::Map<neg,float>"(%y) : !vertex.var<4xf32, [whole], grid [] from 1>
// CHECK: vertex.barrier %a
// CHECK-NEXT: %b = {{.*}}(%y) :
