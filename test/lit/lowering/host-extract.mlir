// RUN: ipuc-opt %s -p host-extract | ipuc-opt --print-op-generic | ipuc-opt | filecheck %s
// RUN: ipuc-opt %s -p 'host-extract{transfer-cluster-bytes=12}' | filecheck %s --check-prefix=MERGED
// RUN: ipuc compile %s --emit vertex | ipuc-opt | filecheck %s --check-prefix=TILES

%x = ipu.input {tensor = "x", shape = [2], dtype = "f32"} : tensor<2xf32>
%y = ipu.input {tensor = "y", shape = [1], dtype = "f32"} : tensor<1xf32>
%direct = ipu.input {tensor = "direct", shape = [2], dtype = "f32"} : tensor<2xf32>
%a = ipu.exp %x : tensor<2xf32>
%b = ipu.exp %y : tensor<1xf32>
// An input that only the host reads does not pass through the tiles.
// CHECK:     %[[DIRECT:.*]] = host.input {tensor = "direct"} : !host.value<tensor<2xf32>>
// CHECK-NOT: ipu.input

%p, %q = host.region %a, %b, %a {label = "first"} {
^bb0(%a0: tensor<2xf32>, %b0: tensor<1xf32>, %a1: tensor<2xf32>):
  %sum = onnx.Add %a0, %a1 : tensor<2xf32>
  %negated = onnx.Neg %b0 : tensor<1xf32>
  host.yield %sum, %negated
} : tensor<2xf32>, tensor<1xf32>
// CHECK:      %[[A:.*]] = ipu.send %a : !host.value<tensor<2xf32>>
// CHECK-NEXT: %[[B:.*]] = ipu.send %b
// CHECK-NEXT: %[[FIRST:.*]] = host.function {label = "first"} {
// CHECK:      %[[P:.*]], %[[Q:.*]] = host.call %[[FIRST]], %[[A]], %[[B]], %[[A]]
// CHECK-NEXT: ipu.receive %[[P]] : tensor<2xf32>
// CHECK-NEXT: ipu.receive %[[Q]] : tensor<1xf32>
// MERGED:     ipu.send %a, %b
// MERGED:     ipu.receive %{{.*}}, %{{.*}} : tensor<2xf32>, tensor<1xf32>
// TILES:      vertex.send
// TILES:      host.call
// TILES-NEXT: vertex.receive

%c = ipu.mul %p, %q : tensor<2xf32>

// Nothing crosses twice, and what a loop does not change is sent before it.
ipu.loop {count = 3} {
^bb0(%i: tensor<i32>):
  host.region %a, %p, %c, %i {label = "print"} {
  ^bb1(%a2: tensor<2xf32>, %p2: tensor<2xf32>, %c2: tensor<2xf32>, %i2: tensor<i32>):
    host.print %i2, %c2 {texts = ["", ": ", "\0A"]}
    host.yield
  }
  ipu.yield
}
// CHECK:      %[[C:.*]] = ipu.send %c
// CHECK-NEXT: %[[PRINT:.*]] = host.function {label = "print"} {
// CHECK:      ipu.loop
// CHECK:        %[[I:.*]] = ipu.send %i
// CHECK-NEXT:   host.call %[[PRINT]], %[[A]], %[[P]], %[[C]], %[[I]]

%wide = host.region %direct {label = "last"} {
^bb0(%d: tensor<2xf32>):
  %cast = onnx.Cast %d {to = 11} : tensor<2xf64>
  host.yield %cast
} : tensor<2xf64>
onnx.output %wide {tensor = "wide"}
// CHECK:      %[[WIDE:.*]] = host.call %{{.*}}, %[[DIRECT]]
// CHECK-NEXT: host.output %[[WIDE]] {tensor = "wide"}
