// xdsl-opt reads the side file, and prints the weights that a pass makes so that none is lost.
// DEFINE: %{passes} = 'canonicalize,ipu-convert-precision{precision=float16}'
// RUN: mkdir -p %t/ours %t/theirs && cd %t
// RUN: ipuc compile %S/../../../examples/small_cnn.onnx --dim batch=1 --emit ipu -o single.mlir
// RUN: xdsl-opt single.mlir -p %{passes} -o half.mlir
// RUN: xdsl-opt half.mlir -p ipu-cse --print-op-generic -o generic.mlir
// RUN: filecheck %s --input-file generic.mlir
// RUN: ipuc-opt generic.mlir -o theirs/half.mlir
// RUN: ipuc-opt single.mlir -p %{passes},ipu-cse -o ours/half.mlir
// RUN: cmp ours/half.weights.npz theirs/half.weights.npz

// CHECK: xf16, bytes "
