// RUN: ipuc-opt %s --split-input-file | ipuc-opt --split-input-file | filecheck %s

// CHECK:      ipu.ports = #ipu.ports<
// CHECK-NEXT:   weight "w" {tied = ["head.w"], read_in_float16, untrained},
// CHECK-NEXT:   input "x" {rebatched},
// CHECK-NEXT:   preset "gr\C3\B6\C3\9Fe" {type = tensor<?xf32>, dims = ["n"], value = dense<2xf32, [1.0, 2.0]>, position = 0},
// CHECK-NEXT:   state "past" {next = "present", narrowed},
// CHECK-NEXT:   gradient "dw" {of = "w", unreached},
// CHECK-NEXT:   optimizer_state "rate"
// CHECK-NEXT: >
builtin.module attributes {ipu.ports = #ipu.ports<
  weight "w" {untrained, read_in_float16, tied = ["head.w"]},
  input "x" {rebatched},
  preset "größe" {type = tensor<?xf32>, dims = ["n"], value = dense<2xf32, [1.0, 2.0]>, position = 0},
  state "past" {next = "present", narrowed},
  gradient "dw" {of = "w", unreached},
  optimizer_state "rate"
>} {}

// -----

// The lists of older files become entries.
// CHECK:      builtin.module attributes {ipu.ports = #ipu.ports<
// CHECK-NEXT:   state "h" {narrowed, undone},
// CHECK-NEXT:   weight "w" {tied = ["head.w"], read_in_float16}
// CHECK-NEXT: >} {
builtin.module attributes {
  ipu.state = #ipu.texts<["h"]>, ipu.state_outputs = #ipu.texts<[""]>,
  ipu.narrowed_state = #ipu.texts<["h"]>, ipu.undone = #ipu.texts<["h"]>,
  ipu.tied = #ipu.texts<["head.w"]>, ipu.tied_to = #ipu.texts<["w"]>,
  ipu.read_in_float16 = #ipu.texts<["w"]>
} {}
