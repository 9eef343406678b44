// RUN: ipuc-opt %s --split-input-file --verify-diagnostics

%go = ipu.constant {value = dense<i1, true>} : tensor<i1>
// expected-error @below {{a stage must lie directly in an ipu.pipeline}}
ipu.stage %go {number = 0} {
  ipu.yield
}

// -----

%go = ipu.constant {value = dense<i1, true>} : tensor<i1>
ipu.pipeline {turns = 5, micro_batches = 4, ipus = []} {
^bb0(%turn: tensor<i32>):
  // expected-error @below {{the pipeline has turns for stages 0 to 1}}
  ipu.stage %go {number = 2} {
    ipu.yield
  }
  ipu.yield
}

// -----

// expected-error @below {{a pipeline needs a micro-batch, a turn for each}}
ipu.pipeline {turns = 3, micro_batches = 4, ipus = []} {
^bb0(%turn: tensor<i32>):
  ipu.yield
}

// -----

%go = ipu.constant {value = dense<i1, true>} : tensor<i1>
// expected-error @below {{the period must be positive}}
ipu.periodic %go {period = 0} {
  ipu.yield
}

// -----

%x = ipu.constant {value = dense<f32, 1.0>} : tensor<f32>
// expected-error @below {{the condition must be}}
ipu.periodic %x {period = 2} {
  ipu.yield
}
