// RUN: ipuc-opt %s -p 'ipu-declare-state{state="past.*=present.*","keys"}' | filecheck %s
// RUN: not ipuc-opt %s -p 'ipu-declare-state{state="keys=values"}' 2>&1 | filecheck %s --check-prefix=UNKNOWN

%a = ipu.input {tensor = "past.0", shape = [2], dtype = "f32"} : tensor<2xf32>
%b = ipu.input {tensor = "past.1", shape = [2], dtype = "f32"} : tensor<2xf32>
%keys = ipu.input {tensor = "keys", shape = [2], dtype = "f32"} : tensor<2xf32>
%sum = ipu.add %a, %keys : tensor<2xf32>
ipu.output %b {tensor = "present.0"}
ipu.output %sum {tensor = "present.1"}

// CHECK:      ipu.ports = #ipu.ports<
// CHECK-NEXT:   state "past.0" {next = "present.0"},
// CHECK-NEXT:   state "past.1" {next = "present.1"},
// CHECK-NEXT:   state "keys"
// CHECK-NEXT: >

// UNKNOWN: the model has no output 'values'; it has 'present.0', 'present.1'
