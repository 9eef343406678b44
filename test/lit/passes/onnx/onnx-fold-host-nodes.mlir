// RUN: ipuc-opt %s -p 'onnx-fold{host-nodes="narrow"}' | filecheck %s
// RUN: ipuc-opt %s -p 'onnx-fold{host-nodes="narrow"},onnx-place' | filecheck %s --check-prefix=PLACED
// RUN: not ipuc-opt %s -p 'onnx-fold{host-nodes="narow"}' 2>&1 | filecheck %s --check-prefix=UNKNOWN

%x = onnx.input {tensor = "x"} : tensor<2xf32>
%like = onnx.input {tensor = "like"} : tensor<2xf16>
%half = onnx.CastLike %x, %like : !onnx.unknown loc("narrow"("CastLike"))
%y = onnx.Neg %half : !onnx.unknown loc("negate"("Neg"))
onnx.output %y {tensor = "y"}

// The op that replaces a pinned one inherits the pin. Its reader does not.
// CHECK:      %half = onnx.Cast %x {to = 10} attributes {host.pinned}
// CHECK-NEXT: %y = onnx.Neg %half : tensor<2xf16>

// PLACED:      host.region %x
// PLACED:        onnx.Cast
// PLACED-NEXT:   host.yield
// PLACED:      onnx.Neg

// UNKNOWN: the model has no node 'narow'; did you mean 'narrow'?
