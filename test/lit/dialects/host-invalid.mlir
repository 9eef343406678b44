// RUN: ipuc-opt %s --split-input-file --verify-diagnostics | filecheck %s

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
host.region {label = "r"} {
  host.print %x {texts = ["", ""]}
  host.yield
}
// CHECK: a value from outside must come in as an argument

// -----

host.region {label = "r"} {
  host.region {label = "s"} {
    host.yield
  }
  host.yield
}
// CHECK: host regions cannot nest

// -----

host.region {label = "r"} {
  %i = ipu.iota {count = 2} : tensor<2xi32>
  host.yield
}
// CHECK: the host cannot run ipu.iota

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
host.region %x {label = "r"} {
  host.yield
}
// CHECK: the body must have the type (tensor<4xf32>) -> ()

// -----

%f = host.function {label = "r"} {
  host.yield
} : (i1) -> ()
// CHECK: the result should be () -> ()

// -----

%h = host.input {tensor = "h"} : !host.value<tensor<4xf32>>
%f = host.function {label = "r"} {
  host.yield
} : () -> ()
host.call %f, %h
// CHECK: the function must have the type (tensor<4xf32>) -> ()

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
host.print %x {texts = [""]}
// CHECK: expected one more text than operands

// -----

host.print {texts = [""], stream = "file"}
// CHECK: the stream must be stdout or stderr

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%s = ipu.send %x : !host.value<tensor<3xf32>>
// CHECK: each result must hold the type of its operand

// -----

%h = host.input {tensor = "h"} : !host.value<tensor<4xf32>>
%r = ipu.receive %h : tensor<3xf32>
// CHECK: the result should be 4xf32, not 3xf32

// -----

%h = host.input {tensor = "h"} : !host.value<tensor<4xf32>>
%r = vertex.receive %h : !vertex.var<3xf32, [whole], grid [] from 0>
// CHECK: each result must have the type that its operand holds
