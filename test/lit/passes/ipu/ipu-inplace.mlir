// RUN: ipuc-opt %s --split-input-file -p ipu-inplace | filecheck %s
// RUN: ipuc-opt %s --split-input-file -p 'ipu-inplace{explain_inplace=true}' 2>&1 >/dev/null | filecheck %s --check-prefix WHY
// RUN: ipuc-opt %s --split-input-file -p 'ipu-inplace,ipu-inplace{inplace=false}' | filecheck %s --check-prefix OFF

// OFF-NOT: {inplace =

// A chain, through a view.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%a = ipu.log %x : tensor<4xf32>
%b = ipu.ceil %a : tensor<4xf32>
%v = ipu.flip %b {axes = [0]} : tensor<4xf32>
%c = ipu.exp %v : tensor<4xf32>
ipu.output %c {tensor = "out_c"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.log %x {inplace = 0}
// CHECK: ipu.ceil %a {inplace = 0}
// CHECK: ipu.exp %v {inplace = 0}
// WHY: ipu.log %a: overwrites operand 0

// -----

// Where takes the side that it prefers.
%c = ipu.input {tensor = "c", shape = [4], dtype = "i1"} : tensor<4xi1>
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%y = ipu.input {tensor = "y", shape = [4], dtype = "f32"} : tensor<4xf32>
%w = ipu.where %c, %x, %y {inplace_priorities = [0, 20, 10]} : tensor<4xf32>
ipu.output %w {tensor = "out_w"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.where %c, %x, %y {inplace = 1,

// -----

// Where takes the side that it prefers.
%c = ipu.input {tensor = "c", shape = [4], dtype = "i1"} : tensor<4xi1>
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%y = ipu.input {tensor = "y", shape = [4], dtype = "f32"} : tensor<4xf32>
%w = ipu.where %c, %x, %y {inplace_priorities = [0, 10, 20]} : tensor<4xf32>
ipu.output %w {tensor = "out_w"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.where %c, %x, %y {inplace = 2,

// -----

// A priority of 0 forbids.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%a = ipu.exp %x {inplace_priorities = [0]} : tensor<4xf32>
ipu.output %a {tensor = "out_a"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.exp %x {inplace_priorities
// WHY: refused; operand 0 has no positive priority

// -----

// A constant stays, so the right side is taken.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%k = ipu.constant {value = dense<4xf32, [1.0, 2.0, 3.0, 4.0]>} : tensor<4xf32>
%a = ipu.sub %k, %x : tensor<4xf32>
ipu.output %a {tensor = "out_a"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.sub %k, %x {inplace = 1}
// WHY: overwrites operand 1; operand 0 is a constant

// -----

// A view of it is returned.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%v = ipu.flip %x {axes = [0]} : tensor<4xf32>
ipu.output %v {tensor = "out_v"}
%a = ipu.exp %x : tensor<4xf32>
ipu.output %a {tensor = "out_a"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.exp %x :
// WHY: refused; operand 0 is returned, stored or sent to the host

// -----

// Broadcast by a view, and by the op itself.
%x = ipu.input {tensor = "x", shape = [1], dtype = "f32"} : tensor<1xf32>
%y = ipu.input {tensor = "y", shape = [1], dtype = "f32"} : tensor<1xf32>
%v = ipu.broadcast %x {shape = [4]} : tensor<4xf32>
%a = ipu.add %v, %y : tensor<4xf32>
ipu.output %a {tensor = "out_a"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.add %v, %y :
// WHY: refused; operand 0 is broadcast; operand 1 is broadcast

// -----

// Operands that overlap each other, or themselves.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%y = ipu.input {tensor = "y", shape = [4], dtype = "f32"} : tensor<4xf32>
%v = ipu.flip %x {axes = [0]} : tensor<4xf32>
%a = ipu.add %x, %v : tensor<4xf32>
%twice = ipu.concat %y, %y {axis = 0} : tensor<8xf32>
%b = ipu.exp %twice : tensor<8xf32>
ipu.output %a {tensor = "out_a"}
ipu.output %b {tensor = "out_b"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.add %x, %v :
// CHECK: ipu.exp %twice :
// WHY: %a: refused; operand 0 overlaps
// WHY: %b: refused; operand 0 overlaps

// -----

// A cast needs elements of one size.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%a = ipu.cast %x {to = "f16"} : tensor<4xf16>
%b = ipu.cast %a {to = "bf16"} : tensor<4xbf16>
ipu.output %b {tensor = "out_b"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.cast %x {to = "f16"} :
// CHECK: ipu.cast %a {{.*}}inplace = 0
// WHY: refused; operand 0 has elements of another size

// -----

// A reader moves ahead of the writer.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%a = ipu.exp %x : tensor<4xf32>
%s = ipu.reduce %x {combiner = "add", axes = [0]} : tensor<1xf32>
ipu.output %a {tensor = "out_a"}
ipu.output %s {tensor = "out_s"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.reduce %x
// CHECK: ipu.exp %x {inplace = 0}

// -----

// This reader needs the writer's result, so it cannot.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%a = ipu.exp %x : tensor<4xf32>
%b = ipu.add %x, %a : tensor<4xf32>
ipu.output %b {tensor = "out_b"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.exp %x :
// CHECK: ipu.add %x, %a {inplace = 0}
// WHY: %a: refused; operand 0 is read later

// -----

// Of two ops that want one tensor, the higher priority gets it.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%a = ipu.exp %x {inplace_priorities = [20]} : tensor<4xf32>
%b = ipu.log %x : tensor<4xf32>
ipu.output %a {tensor = "out_a"}
ipu.output %b {tensor = "out_b"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.log %x :
// CHECK: ipu.exp %x {inplace = 0,

// -----

// A parameter is overwritten only on the way to its own assign, and then by preference.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%w = ipu.parameter {tensor = "w", value = dense<4xf32, [1.0, 2.0, 3.0, 4.0]>} : tensor<4xf32>
%u = ipu.parameter {tensor = "u", value = dense<4xf32, [1.0, 2.0, 3.0, 4.0]>} : tensor<4xf32>
%a = ipu.exp %u : tensor<4xf32>
%b = ipu.add %x, %w : tensor<4xf32>
%c = ipu.neg %b : tensor<4xf32>
%d = ipu.add %a, %w : tensor<4xf32>
ipu.assign %w, %c
ipu.output %d {tensor = "out_d"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.exp %u :
// CHECK: ipu.add %a, %w {inplace = 0}
// CHECK: ipu.add %x, %w {inplace = 1}
// CHECK: ipu.neg %b {inplace = 0}
// WHY: %a: refused; operand 0 is a parameter

// -----

// A loop overwrites what it carries, but not what it captures, nor its counter.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%y = ipu.input {tensor = "y", shape = [4], dtype = "f32"} : tensor<4xf32>
%r = ipu.loop %x {count = 3} {
^bb0(%i: tensor<i32>, %c: tensor<4xf32>):
  %f = ipu.cast %i {to = "f32"} : tensor<f32>
  %a = ipu.add %y, %c : tensor<4xf32>
  %b = ipu.mul %a, %f : tensor<4xf32>
  ipu.yield %b
} : tensor<4xf32>
ipu.output %r {tensor = "out_r"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.cast %i {to = "f32"} :
// CHECK: ipu.add %y, %c {inplace = 1}
// WHY: refused; operand 0 counts the iterations
// WHY: overwrites operand 1; operand 0 belongs to an outer region
