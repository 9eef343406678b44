// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{a value from outside must come in as an argument}}
host.region {label = "r"} {
  host.print %x {texts = ["", ""]}
  host.yield
}

// -----

// expected-error @below {{host regions cannot nest}}
host.region {label = "r"} {
  host.region {label = "s"} {
    host.yield
  }
  host.yield
}

// -----

// expected-error @below {{the host cannot run ipu.iota}}
host.region {label = "r"} {
  %i = ipu.iota {count = 2} : tensor<2xi32>
  host.yield
}

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{the body must have the type (tensor<4xf32>) -> ()}}
host.region %x {label = "r"} {
  host.yield
}

// -----

// expected-error @below {{the result should be () -> ()}}
%f = host.function {label = "r"} {
  host.yield
} : (i1) -> ()

// -----

%h = host.input {tensor = "h"} : !host.value<tensor<4xf32>>
%f = host.function {label = "r"} {
  host.yield
} : () -> ()
// expected-error @below {{the function must have the type (tensor<4xf32>) -> ()}}
host.call %f, %h

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{expected one more text than operands}}
host.print %x {texts = [""]}

// -----

// expected-error @below {{the stream must be stdout or stderr}}
host.print {texts = [""], stream = "file"}

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
// expected-error @below {{each result must hold the type of its operand}}
%s = ipu.send %x : !host.value<tensor<3xf32>>

// -----

%h = host.input {tensor = "h"} : !host.value<tensor<4xf32>>
// expected-error @below {{the result should be 4xf32, not 3xf32}}
%r = ipu.receive %h : tensor<3xf32>

// -----

%h = host.input {tensor = "h"} : !host.value<tensor<4xf32>>
// expected-error @below {{each result must have the type that its operand holds}}
%r = vertex.receive %h : !vertex.var<3xf32, [whole], grid [] from 0>
