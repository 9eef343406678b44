// RUN: ipuc-opt %s | ipuc-opt --print-op-generic | ipuc-opt | filecheck %s
// RUN: ipuc compile %s --emit vertex | ipuc-opt --print-op-generic | ipuc-opt | filecheck %s --check-prefix=TILES

ipu.remote_buffer {buffer = "b", slots = 2, shape = [4], dtype = "f32"}
%w = ipu.parameter {tensor = "w", value = dense<4xf32, 1.0>} : tensor<4xf32>
%go = ipu.input {tensor = "go", shape = [], dtype = "i1"} : tensor<i1>
%seed = ipu.seed {salt = 3} : tensor<ui64>
ipu.output %seed {tensor = "seed"}
// CHECK:      ipu.remote_buffer {buffer = "b", slots = 2, shape = [4], dtype = "f32"}
// CHECK-NEXT: %w = ipu.parameter {tensor = "w", value = dense<4xf32, {{.*}}1.0{{.*}}>} : tensor<4xf32>
// CHECK:      %seed = ipu.seed {salt = 3} : tensor<ui64>

%f = ipu.function {
^bb0(%a: tensor<4xf32>):
  %e = ipu.exp %a : tensor<4xf32>
  ipu.yield %e
} : (tensor<4xf32>) -> tensor<4xf32>
ipu.remote_code_load %f
// CHECK:      %f = ipu.function {
// CHECK:      } : (tensor<4xf32>) -> tensor<4xf32>
// CHECK-NEXT: ipu.remote_code_load %f

%done, %last = ipu.loop %go, %w {count = 2, conditional = true} {
^bb0(%i: tensor<i32>, %more: tensor<i1>, %x: tensor<4xf32>):
  %item = ipu.host_load {stream = "in", shape = [4], dtype = "f32"} : tensor<4xf32>
  ipu.remote_store %item, %i {buffer = "b"}
  %y = ipu.if %more {
    %called = ipu.call %f, %x : tensor<4xf32>
    ipu.yield %called
  } {
    %loaded = ipu.remote_load %i {buffer = "b", shape = [4], dtype = "f32"} : tensor<4xf32>
    ipu.yield %loaded
  } : tensor<4xf32>
  ipu.host_store %y {stream = "out"}
  ipu.yield %more, %y
} : tensor<i1>, tensor<4xf32>
ipu.assign %w, %last
// CHECK:      %done, %last = ipu.loop %go, %w {count = 2, conditional = true} {
// CHECK:        %item = ipu.host_load {stream = "in", shape = [4], dtype = "f32"} : tensor<4xf32>
// CHECK-NEXT:   ipu.remote_store %item, %i {buffer = "b"}
// CHECK-NEXT:   %y = ipu.if %more {
// CHECK-NEXT:     %called = ipu.call %f, %x : tensor<4xf32>
// CHECK:        } {
// CHECK-NEXT:     %loaded = ipu.remote_load %i {buffer = "b", shape = [4], dtype = "f32"}
// CHECK:        ipu.host_store %y {stream = "out"}
// CHECK:      ipu.assign %w, %last

// TILES-DAG: vertex.remote_buffer
// TILES-DAG: vertex.seed {salt = 3
// TILES-DAG: vertex.function
// TILES-DAG: vertex.remote_code_load
// TILES-DAG: vertex.parameter {tensor = "w"
// TILES:     vertex.loop {{.*}} {count = 2, conditional = true
// TILES:     vertex.host_load {stream = "in"
// TILES:     vertex.remote_store
// TILES:     vertex.if
// TILES:     vertex.call
// TILES:     vertex.remote_load
// TILES:     vertex.host_store
// TILES:     vertex.assign
