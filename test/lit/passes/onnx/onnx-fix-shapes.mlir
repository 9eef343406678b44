// RUN: ipuc-opt %s -p 'onnx-fix-shapes{dims="batch=2" shapes="a=b=2x5"}' | filecheck %s
// RUN: ipuc-opt %s -p 'onnx-fix-shapes{shapes="a=b=2x5"}' | filecheck %s
// RUN: not ipuc-opt %s -p onnx-fix-shapes 2>&1 | filecheck %s --check-prefix OPEN
// RUN: not ipuc-opt %s -p 'onnx-fix-shapes{dims="n=1"}' 2>&1 | filecheck %s --check-prefix UNKNOWN
// RUN: not ipuc-opt %s -p 'onnx-fix-shapes{shapes="x=2x4"}' 2>&1 | filecheck %s --check-prefix FIXED
// RUN: ipuc-opt %s -p 'onnx-fix-shapes{shapes="x=2x3","a=b=1x5"}' | filecheck %s --check-prefix SHARED
// RUN: not ipuc-opt %s -p 'onnx-fix-shapes{dims="batch=2" shapes="a=b=1x5"}' 2>&1 | filecheck %s --check-prefix STATED

// CHECK: tensor<2x3xf32>
// CHECK: tensor<2x5xi64>
%x = onnx.input {tensor = "x", dims = ["batch", ""]} : tensor<?x3xf32>
%y = onnx.input {tensor = "a=b", dims = ["batch", ""]} : tensor<?x?xi64>

// OPEN: dimension 'batch' of input 'x' is open: set it with --dim batch=N
// OPEN: axis 1 of input 'a=b' is open: set it with --shape a=b=NxN
// UNKNOWN: the model has no named dimension 'n'; it has 'batch'
// FIXED: the shape 2x4 contradicts input 'x', whose axis 1 is fixed at 3
// SHARED: tensor<2x3xf32>
// SHARED: tensor<1x5xi64>
// STATED: dimension 'batch' is 2 by --dim, but 1 by the shape of 'a=b'
