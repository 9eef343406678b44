// Line breaks mean nothing: the file reads the same with one at every space, and with none.
// RUN: ipuc-opt %s | filecheck %s
// RUN: grep -v '^//' %s | tr ' ' '\n' | ipuc-opt | filecheck %s
// RUN: grep -v '^//' %s | tr '\n' ' ' | ipuc-opt | filecheck %s

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%y = ipu.add
  %x, %x : tensor<4xf32>
// CHECK:      %y = ipu.add %x, %x : tensor<4xf32>

// An op with no operands does not take the results of the next.
vertex.barrier
%low, %high = ipu.split %y {axis = 0, sizes = [1, 3]} : tensor<1xf32>, tensor<3xf32>
vertex.barrier
%parts:2 = ipu.split %y {axis = 0, sizes = [2, 2]} : tensor<2xf32>, tensor<2xf32>
// CHECK-NEXT: vertex.barrier{{$}}
// CHECK-NEXT: %low, %high = ipu.split %y
// CHECK-NEXT: vertex.barrier{{$}}
// CHECK-NEXT: = ipu.split %y

%v = vertex.place %y : !vertex.var<4xf32, [whole], grid [] from 0>
vertex.barrier
  %v
%w = vertex.exchange
  %v : !vertex.var<4xf32, [whole], grid [] from 1>
// CHECK:      vertex.barrier %v{{$}}
// CHECK-NEXT: %w = vertex.exchange %v :

%c = onnx.Clip
  %x, _, %y : tensor<4xf32>
// CHECK-NEXT: %c = onnx.Clip %x, _, %y
