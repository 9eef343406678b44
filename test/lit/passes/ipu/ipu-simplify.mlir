// RUN: ipuc-opt %s --split-input-file -p ipu-simplify | filecheck %s

// The weights of a grouped convolution, transposed twice.
%w = ipu.input {tensor = "w", shape = [4, 3, 5], dtype = "f32"} : tensor<4x3x5xf32>
%a = ipu.reshape %w {shape = [2, 2, 3, 5]} : tensor<2x2x3x5xf32>
%b = ipu.transpose %a {perm = [0, 2, 1, 3]} : tensor<2x3x2x5xf32>
%c = ipu.reshape %b {shape = [6, 2, 5]} : tensor<6x2x5xf32>
%d = ipu.flip %c {axes = [2]} : tensor<6x2x5xf32>
%e = ipu.reshape %d {shape = [2, 3, 2, 5]} : tensor<2x3x2x5xf32>
%f = ipu.transpose %e {perm = [0, 2, 1, 3]} : tensor<2x2x3x5xf32>
%g = ipu.reshape %f {shape = [4, 3, 5]} : tensor<4x3x5xf32>
%y = ipu.flip %g {axes = [2]} : tensor<4x3x5xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK-NEXT: ipu.input
// CHECK-NEXT: ipu.output %w

// -----

// A reshape that cuts the flipped axis keeps both flips.
%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%a = ipu.flip %x {axes = [1]} : tensor<2x3xf32>
%b = ipu.reshape %a {shape = [3, 2]} : tensor<3x2xf32>
%y = ipu.flip %b {axes = [1]} : tensor<3x2xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.flip
// CHECK: ipu.flip

// -----

%x = ipu.input {tensor = "x", shape = [20], dtype = "f32"} : tensor<20xf32>
%a = ipu.slice %x {starts = [1], stops = [20], steps = [2]} : tensor<10xf32>
%y = ipu.slice %a {starts = [2], stops = [9], steps = [3]} : tensor<3xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.slice %x {starts = [5], stops = [18], steps = [6]}

// -----

// Adding 0.0 stays, as it changes -0.0.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f16"} : tensor<4xf16>
%nothing = ipu.input {tensor = "nothing", shape = [0], dtype = "f16"} : tensor<0xf16>
%one = ipu.constant {value = dense<f16, 1.0>} : tensor<f16>
%zero = ipu.constant {value = dense<f16, 0.0>} : tensor<f16>
%a = ipu.mul %one, %x : tensor<4xf16>
%b = ipu.sub %a, %zero : tensor<4xf16>
%c = ipu.cast %b {to = "f32"} : tensor<4xf32>
%d = ipu.cast %c {to = "f16"} : tensor<4xf16>
%e = ipu.concat %nothing, %d {axis = 0} : tensor<4xf16>
%y = ipu.add %e, %zero : tensor<4xf16>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK: %zero = ipu.constant
// CHECK-NEXT: %y = ipu.add %x, %zero

// -----

// A cast that rounds stays.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%a = ipu.cast %x {to = "f16"} : tensor<4xf16>
%y = ipu.cast %a {to = "f32"} : tensor<4xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK: %y = ipu.cast %a

// -----

%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%three = ipu.constant {value = dense<f32, 3.0>} : tensor<f32>
%half = ipu.constant {value = dense<f32, 0.5>} : tensor<f32>
%other = ipu.constant {value = dense<f32, 2.5>} : tensor<f32>
%a = ipu.pow %x, %three : tensor<4xf32>
%b = ipu.pow %a, %half : tensor<4xf32>
%y = ipu.pow %b, %other : tensor<4xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK: %[[SQUARE:.*]] = ipu.square %x
// CHECK-NEXT: ipu.mul %[[SQUARE]], %x
// CHECK-NEXT: ipu.sqrt
// CHECK: ipu.where
// CHECK-NEXT: ipu.pow

// -----

%x = ipu.input {tensor = "x", shape = [8, 2], dtype = "f32"} : tensor<8x2xf32>
%even = ipu.constant {value = dense<3xi64, [2, 4, -2]>} : tensor<3xi64>
%outside = ipu.constant {value = dense<2xi64, [7, 8]>} : tensor<2xi64>
%y = ipu.gather %x, %even {axis = 0} : tensor<3x2xf32>
%z = ipu.gather %x, %outside {axis = 0} : tensor<2x2xf32>
ipu.output %y {tensor = "y"}
ipu.output %z {tensor = "z"}
// CHECK-LABEL: builtin.module
// CHECK: ipu.slice %x {starts = [2, 0], stops = [7, 2], steps = [2, 1]}
// CHECK-NEXT: ipu.gather %x, %outside

// -----

%x = ipu.input {tensor = "x", shape = [2, 0], dtype = "f32"} : tensor<2x0xf32>
%y = ipu.reduce %x {combiner = "max", axes = [1]} : tensor<2x1xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK: dense<f32, -inf>
// CHECK-NOT: ipu.reduce

// -----

// The erf has another reader, and stays for it.
%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
%root = ipu.constant {value = dense<f32, 1.4142135>} : tensor<f32>
%one = ipu.constant {value = dense<f32, 1.0>} : tensor<f32>
%half = ipu.constant {value = dense<f32, 0.5>} : tensor<f32>
%a = ipu.div %x, %root : tensor<4xf32>
%erf = ipu.erf %a : tensor<4xf32>
%b = ipu.add %erf, %one : tensor<4xf32>
%c = ipu.mul %x, %b : tensor<4xf32>
%y = ipu.mul %c, %half : tensor<4xf32>
ipu.output %y {tensor = "y"}
ipu.output %erf {tensor = "erf"}
// CHECK-LABEL: builtin.module
// CHECK: %erf = ipu.erf
// CHECK-NEXT: ipu.gelu_erf %x
// CHECK-NEXT: ipu.output

// -----

%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%count = ipu.constant {value = dense<f32, 4.0>} : tensor<f32>
%epsilon = ipu.constant {value = dense<f32, 0.25>} : tensor<f32>
%sum = ipu.reduce %x {combiner = "add", axes = [1]} : tensor<2x1xf32>
%mean = ipu.div %sum, %count : tensor<2x1xf32>
%centred = ipu.sub %x, %mean : tensor<2x4xf32>
%squares = ipu.mul %centred, %centred : tensor<2x4xf32>
%total = ipu.reduce %squares {combiner = "add", axes = [1]} : tensor<2x1xf32>
%variance = ipu.div %total, %count : tensor<2x1xf32>
%safe = ipu.add %variance, %epsilon : tensor<2x1xf32>
%deviation = ipu.sqrt %safe : tensor<2x1xf32>
%y = ipu.div %centred, %deviation : tensor<2x4xf32>
ipu.output %y {tensor = "y"}
// CHECK-LABEL: builtin.module
// CHECK-NEXT: ipu.input
// CHECK-NEXT: ipu.normalise %x {epsilon = 0.25, axis = 1}
// CHECK-NEXT: ipu.output

// -----

// A root-mean-square norm, as language models spell it.
%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%four = ipu.constant {value = dense<f32, 4.0>} : tensor<f32>
%epsilon = ipu.constant {value = dense<f32, 0.5>} : tensor<f32>
%squares = ipu.square %x : tensor<2x4xf32>
%sum = ipu.reduce %squares {combiner = "add", axes = [1]} : tensor<2x1xf32>
%mean = ipu.div %sum, %four : tensor<2x1xf32>
%guarded = ipu.add %mean, %epsilon : tensor<2x1xf32>
%factor = ipu.rsqrt %guarded : tensor<2x1xf32>
%rms = ipu.mul %x, %factor : tensor<2x4xf32>
ipu.output %rms {tensor = "rms"}
// CHECK:      %rms = ipu.normalise %x {epsilon = 0.5, centre = false, axis = 1}
// CHECK-NEXT: ipu.output %rms

// -----

// A mask for the keys is not repeated for each query before it has to be.
%keys = ipu.input {tensor = "keys", shape = [1, 3], dtype = "i1"} : tensor<1x3xi1>
%queries = ipu.constant {value = dense<2x1xi1, [true, true]>} : tensor<2x1xi1>
%both = ipu.and %queries, %keys : tensor<2x3xi1>
%any = ipu.reduce %both {combiner = "max", axes = [1]} : tensor<2x1xi1>
%y = ipu.xor %both, %any : tensor<2x3xi1>
ipu.output %y {tensor = "y"}
// CHECK: %[[ANY:.*]] = ipu.reduce %keys {{.*}} : tensor<1x1xi1>
// CHECK-NEXT: ipu.xor %keys, %[[ANY]] : tensor<1x3xi1>
// CHECK-NEXT: ipu.broadcast

// -----

// A scale goes to the product that it follows, before the views.
%x = ipu.input {tensor = "x", shape = [4, 4], dtype = "f32"} : tensor<4x4xf32>
%half = ipu.constant {value = dense<f32, 0.5>} : tensor<f32>
%p = ipu.matmul %x, %x : tensor<4x4xf32>
%heads = ipu.reshape %p {shape = [4, 2, 2]} : tensor<4x2x2xf32>
%y = ipu.mul %heads, %half : tensor<4x2x2xf32>
ipu.output %y {tensor = "y"}
// CHECK: ipu.mul %p, %half : tensor<4x4xf32>
// CHECK-NEXT: ipu.reshape

// -----

// A scatter works along the input's own axis, and the transposes around it cancel.
%cache = ipu.input {tensor = "cache", shape = [2, 5, 3], dtype = "f32"} : tensor<2x5x3xf32>
%at = ipu.input {tensor = "at", shape = [1], dtype = "i32"} : tensor<1xi32>
%new = ipu.input {tensor = "new", shape = [1, 2, 3], dtype = "f32"} : tensor<1x2x3xf32>
%rows = ipu.transpose %cache {perm = [1, 0, 2]} : tensor<5x2x3xf32>
%written = ipu.scatter %rows, %at, %new {axis = 0} : tensor<5x2x3xf32>
%next = ipu.transpose %written {perm = [1, 0, 2]} : tensor<2x5x3xf32>
ipu.output %next {tensor = "next"}
// CHECK:      %[[NEXT:.*]] = ipu.scatter %cache, %at, %{{.*}} {axis = 1} : tensor<2x5x3xf32>
// CHECK-NEXT: ipu.output %[[NEXT]]
