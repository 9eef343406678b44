// RUN: ipuc-opt %s --split-input-file -p onnx-place 2>/dev/null | filecheck %s
// RUN: ipuc-opt %s --split-input-file --print-diagnostics -p 'onnx-place{host-fallback=false}' | filecheck %s --check-prefix=STRICT

// The two Binarizers cannot share a region: the Mul between them would make a cycle.
// The independent NonZero joins the first, though it stands last.
%x = onnx.input {tensor = "x"} : tensor<2x2xf32>
%a = onnx.Binarizer %x : tensor<2x2xf32>
%b = onnx.Mul %x, %a : tensor<2x2xf32>
%c = onnx.Binarizer %b : tensor<2x2xf32>
%d = onnx.NonZero %x : tensor<2x?xi64>
onnx.output %c {tensor = "c"}
onnx.output %d {tensor = "d"}
// CHECK:      %[[X:.*]] = onnx.input
// CHECK-NEXT: host.region %[[X]] {label = "host_0"}
// CHECK:        onnx.Binarizer {{.*}}host.reason
// CHECK-NEXT:   onnx.NonZero
// CHECK-NEXT:   host.yield
// CHECK:      %[[B:.*]] = onnx.Mul
// CHECK-NEXT: host.region %[[B]] {label = "host_1"}
// CHECK:        onnx.Binarizer
// CHECK-NOT:  host.region
// CHECK:      onnx.output {{.*}}"c"
// CHECK-NEXT: onnx.output {{.*}}"d"
// STRICT:      the tiles cannot run this model:
// STRICT-NEXT: Binarizer{{.*}}: there is no lowering of this op to the tiles
// STRICT:      NonZero{{.*}}: there is no lowering of this op to the tiles

// -----

// A region takes its constants along, and ops for the tiles do not split it.
%x = onnx.input {tensor = "wide"} : tensor<2xf64>
%y = onnx.input {tensor = "y"} : tensor<2xf32>
%two = onnx.Constant {value = dense<f64, 2.0>} : tensor<f64>
%a = onnx.Mul %x, %two : tensor<2xf64>
%r = onnx.Relu %y : tensor<2xf32>
%b = onnx.Cast %r {to = 11} : tensor<2xf64>
%c = onnx.Add %a, %b : tensor<2xf64>
onnx.output %c {tensor = "c"}
// CHECK:      onnx.input {tensor = "y"}
// CHECK-NEXT: onnx.Relu
// CHECK-NEXT: host.region
// CHECK:        onnx.Constant
// CHECK-NEXT:   onnx.Mul
// CHECK-NEXT:   onnx.Cast
// CHECK-NEXT:   onnx.Add
// CHECK-NEXT:   host.yield

// -----

// A loop that carries float64 goes whole, and the region inside it dissolves.
%n = onnx.input {tensor = "n"} : tensor<i64>
%x = onnx.input {tensor = "x"} : tensor<2xf64>
%y = onnx.Loop %n, _, %x {
^bb0(%i: tensor<i64>, %go: tensor<i1>, %v: tensor<2xf64>):
  %w = host.region %v {label = "mine"} {
  ^bb1(%a: tensor<2xf64>):
    %b = onnx.Neg %a : tensor<2xf64>
    host.yield %b
  } : tensor<2xf64>
  onnx.yield %go, %w
} : tensor<2xf64>
onnx.output %y {tensor = "y"}
// CHECK:      onnx.input {tensor = "n"}
// CHECK:      host.region
// CHECK:        onnx.Loop
// CHECK-NEXT:   ^{{.*}}
// CHECK-NEXT:     onnx.Neg
// CHECK-NEXT:     onnx.yield
