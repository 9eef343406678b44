// RUN: xdsl-opt %s -p ipu-cse | filecheck %s
// RUN: ipuc-opt %s -p cse | filecheck %s
// RUN: sed 's/%%a, %%negated/%%b, %%negated/' %s | not xdsl-opt 2>&1 | filecheck %s --check-prefix=UNSAFE

// Once %a and %b are one value, the negation may no longer overwrite it.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%a = ipu.exp %x : tensor<4xf32>
%b = ipu.exp %x : tensor<4xf32>
%negated = ipu.neg %b {inplace = 0} : tensor<4xf32>
%y = ipu.mul %a, %negated {inplace = 1} : tensor<4xf32>
ipu.output %y {tensor = "y"}

// CHECK:      %negated = ipu.neg %a :
// CHECK-NEXT: {inplace = 1}
// UNSAFE:     ipu.neg: cannot work in place: the operand is read later
