// RUN: ipuc-opt %s | ipuc-opt | filecheck %s
// RUN: ipuc-opt %s --print-op-generic | ipuc-opt | filecheck %s

%x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
// CHECK: %x = ipu.input {tensor = "x", shape = [2, 3], dtype = "f32"} : tensor<2x3xf32>
%i = ipu.input {tensor = "i", shape = [2, 3], dtype = "i32"} : tensor<2x3xi32>
// CHECK-NEXT: %i = ipu.input {tensor = "i", shape = [2, 3], dtype = "i32"} : tensor<2x3xi32>
%b = ipu.input {tensor = "b", shape = [2, 3], dtype = "i1"} : tensor<2x3xi1>
// CHECK-NEXT: %b = ipu.input {tensor = "b", shape = [2, 3], dtype = "i1"} : tensor<2x3xi1>
%image = ipu.input {tensor = "image", shape = [1, 4, 5, 5], dtype = "f16"} : tensor<1x4x5x5xf16>
// CHECK-NEXT: %image = ipu.input {tensor = "image", shape = [1, 4, 5, 5], dtype = "f16"} : tensor<1x4x5x5xf16>
%special = ipu.constant {value = dense<5xf32, [-inf, inf, nan, -0.0, 1.0e-45]>} : tensor<5xf32>
// CHECK-NEXT: %special = ipu.constant {value = dense<5xf32, [-inf, inf, nan, -0.0, 1.0e-45]>} : tensor<5xf32>
%weights = ipu.constant {value = dense<6x2x3x3xf16, 0.5>} : tensor<6x2x3x3xf16>
// CHECK-NEXT: %weights = ipu.constant {value = dense<6x2x3x3xf16, 0.5>} : tensor<6x2x3x3xf16>
%payload = ipu.constant {value = dense<1xf32, bytes "0100c07f">} : tensor<1xf32>
// CHECK-NEXT: %payload = ipu.constant {value = dense<1xf32, bytes "0100c07f">} : tensor<1xf32>
%limits = ipu.constant {value = dense<2xi64, [-9223372036854775808, 9223372036854775807]>} : tensor<2xi64>
// CHECK-NEXT: %limits = ipu.constant {value = dense<2xi64, [-9223372036854775808, 9223372036854775807]>} : tensor<2xi64>
%empty = ipu.constant {value = dense<0x2xbf16, []>} : tensor<0x2xbf16>
// CHECK-NEXT: %empty = ipu.constant {value = dense<0x2xbf16, []>} : tensor<0x2xbf16>
%count = ipu.iota {count = 4} : tensor<4xi32>
// CHECK-NEXT: %count = ipu.iota {count = 4} : tensor<4xi32>
%cast = ipu.cast %x {to = "f8E5M2"} : tensor<2x3xf8E5M2>
// CHECK-NEXT: %cast = ipu.cast %x {to = "f8E5M2"} : tensor<2x3xf8E5M2>
%reshaped = ipu.reshape %x {shape = [6]} : tensor<6xf32>
// CHECK-NEXT: %reshaped = ipu.reshape %x {shape = [6]} : tensor<6xf32>
%transposed = ipu.transpose %x {perm = [1, 0]} : tensor<3x2xf32>
// CHECK-NEXT: %transposed = ipu.transpose %x {perm = [1, 0]} : tensor<3x2xf32>
%sliced = ipu.slice %x {starts = [1, 0], stops = [2, 3], steps = [1, 2]} : tensor<1x2xf32>
// CHECK-NEXT: %sliced = ipu.slice %x {starts = [1, 0], stops = [2, 3], steps = [1, 2]} : tensor<1x2xf32>
%flipped = ipu.flip %x {axes = [1]} : tensor<2x3xf32>
// CHECK-NEXT: %flipped = ipu.flip %x {axes = [1]} : tensor<2x3xf32>
%repeated = ipu.broadcast %x {shape = [4, 2, 3]} : tensor<4x2x3xf32>
// CHECK-NEXT: %repeated = ipu.broadcast %x {shape = [4, 2, 3]} : tensor<4x2x3xf32>
%joined = ipu.concat %x, %x {axis = 0} : tensor<4x3xf32>
// CHECK-NEXT: %joined = ipu.concat %x, %x {axis = 0} : tensor<4x3xf32>
%padded = ipu.pad %x {before = [1, 0], after = [0, 2], strides = [1, 2], fill = dense<f32, -inf>} : tensor<3x7xf32>
// CHECK-NEXT: %padded = ipu.pad %x {before = [1, 0], after = [0, 2], strides = [1, 2], fill = dense<f32, -inf>} : tensor<3x7xf32>
%gathered = ipu.gather %x, %i {axis = 1, batch_axes = 1, zero_out_of_range = true} : tensor<2x3xf32>
// CHECK-NEXT: %gathered = ipu.gather %x, %i {axis = 1, batch_axes = 1, zero_out_of_range = true} : tensor<2x3xf32>
%product = ipu.matmul %x, %transposed {memory_share = 0.25} : tensor<2x2xf32>
// CHECK-NEXT: %product = ipu.matmul %x, %transposed {memory_share = 0.25} : tensor<2x2xf32>
%convolved = ipu.conv %image, %weights {strides = [2, 1], dilations = [1, 2], groups = 2, partials = "f16"} : tensor<1x6x2x1xf16>
// CHECK-NEXT: %convolved = ipu.conv %image, %weights {strides = [2, 1], dilations = [1, 2], groups = 2, partials = "f16"} : tensor<1x6x2x1xf16>
%pooled = ipu.pool %image {combiner = "max", kernel = [2, 2], strides = [2, 2], dilations = [1, 1]} : tensor<1x4x2x2xf16>
// CHECK-NEXT: %pooled = ipu.pool %image {combiner = "max", kernel = [2, 2], strides = [2, 2], dilations = [1, 1]} : tensor<1x4x2x2xf16>
%reduced = ipu.reduce %x {combiner = "add", axes = [1]} : tensor<2x1xf32>
// CHECK-NEXT: %reduced = ipu.reduce %x {combiner = "add", axes = [1]} : tensor<2x1xf32>
%softmax = ipu.softmax %x {axis = 1} : tensor<2x3xf32>
// CHECK-NEXT: %softmax = ipu.softmax %x {axis = 1} : tensor<2x3xf32>
%normalised = ipu.normalise %x {epsilon = 1.0e-05, axis = 1} : tensor<2x3xf32>
// CHECK-NEXT: %normalised = ipu.normalise %x {epsilon = 1.0e-05, axis = 1} : tensor<2x3xf32>
ipu.output %x {tensor = "x"}
// CHECK-NEXT: ipu.output %x {tensor = "x"}
%neg_result = ipu.neg %x : tensor<2x3xf32>
// CHECK-NEXT: %neg_result = ipu.neg %x : tensor<2x3xf32>
%abs_result = ipu.abs %x : tensor<2x3xf32>
// CHECK-NEXT: %abs_result = ipu.abs %x : tensor<2x3xf32>
%sign_result = ipu.sign %x : tensor<2x3xf32>
// CHECK-NEXT: %sign_result = ipu.sign %x : tensor<2x3xf32>
%square_result = ipu.square %x : tensor<2x3xf32>
// CHECK-NEXT: %square_result = ipu.square %x : tensor<2x3xf32>
%relu_result = ipu.relu %x : tensor<2x3xf32>
// CHECK-NEXT: %relu_result = ipu.relu %x : tensor<2x3xf32>
%exp_result = ipu.exp %x : tensor<2x3xf32>
// CHECK-NEXT: %exp_result = ipu.exp %x : tensor<2x3xf32>
%expm1_result = ipu.expm1 %x : tensor<2x3xf32>
// CHECK-NEXT: %expm1_result = ipu.expm1 %x : tensor<2x3xf32>
%log_result = ipu.log %x : tensor<2x3xf32>
// CHECK-NEXT: %log_result = ipu.log %x : tensor<2x3xf32>
%log1p_result = ipu.log1p %x : tensor<2x3xf32>
// CHECK-NEXT: %log1p_result = ipu.log1p %x : tensor<2x3xf32>
%sqrt_result = ipu.sqrt %x : tensor<2x3xf32>
// CHECK-NEXT: %sqrt_result = ipu.sqrt %x : tensor<2x3xf32>
%rsqrt_result = ipu.rsqrt %x : tensor<2x3xf32>
// CHECK-NEXT: %rsqrt_result = ipu.rsqrt %x : tensor<2x3xf32>
%cbrt_result = ipu.cbrt %x : tensor<2x3xf32>
// CHECK-NEXT: %cbrt_result = ipu.cbrt %x : tensor<2x3xf32>
%reciprocal_result = ipu.reciprocal %x : tensor<2x3xf32>
// CHECK-NEXT: %reciprocal_result = ipu.reciprocal %x : tensor<2x3xf32>
%sigmoid_result = ipu.sigmoid %x : tensor<2x3xf32>
// CHECK-NEXT: %sigmoid_result = ipu.sigmoid %x : tensor<2x3xf32>
%tanh_result = ipu.tanh %x : tensor<2x3xf32>
// CHECK-NEXT: %tanh_result = ipu.tanh %x : tensor<2x3xf32>
%erf_result = ipu.erf %x : tensor<2x3xf32>
// CHECK-NEXT: %erf_result = ipu.erf %x : tensor<2x3xf32>
%gelu_result = ipu.gelu %x : tensor<2x3xf32>
// CHECK-NEXT: %gelu_result = ipu.gelu %x : tensor<2x3xf32>
%gelu_erf_result = ipu.gelu_erf %x : tensor<2x3xf32>
// CHECK-NEXT: %gelu_erf_result = ipu.gelu_erf %x : tensor<2x3xf32>
%floor_result = ipu.floor %x : tensor<2x3xf32>
// CHECK-NEXT: %floor_result = ipu.floor %x : tensor<2x3xf32>
%ceil_result = ipu.ceil %x : tensor<2x3xf32>
// CHECK-NEXT: %ceil_result = ipu.ceil %x : tensor<2x3xf32>
%round_result = ipu.round %x : tensor<2x3xf32>
// CHECK-NEXT: %round_result = ipu.round %x : tensor<2x3xf32>
%sin_result = ipu.sin %x : tensor<2x3xf32>
// CHECK-NEXT: %sin_result = ipu.sin %x : tensor<2x3xf32>
%cos_result = ipu.cos %x : tensor<2x3xf32>
// CHECK-NEXT: %cos_result = ipu.cos %x : tensor<2x3xf32>
%tan_result = ipu.tan %x : tensor<2x3xf32>
// CHECK-NEXT: %tan_result = ipu.tan %x : tensor<2x3xf32>
%asin_result = ipu.asin %x : tensor<2x3xf32>
// CHECK-NEXT: %asin_result = ipu.asin %x : tensor<2x3xf32>
%acos_result = ipu.acos %x : tensor<2x3xf32>
// CHECK-NEXT: %acos_result = ipu.acos %x : tensor<2x3xf32>
%atan_result = ipu.atan %x : tensor<2x3xf32>
// CHECK-NEXT: %atan_result = ipu.atan %x : tensor<2x3xf32>
%sinh_result = ipu.sinh %x : tensor<2x3xf32>
// CHECK-NEXT: %sinh_result = ipu.sinh %x : tensor<2x3xf32>
%cosh_result = ipu.cosh %x : tensor<2x3xf32>
// CHECK-NEXT: %cosh_result = ipu.cosh %x : tensor<2x3xf32>
%asinh_result = ipu.asinh %x : tensor<2x3xf32>
// CHECK-NEXT: %asinh_result = ipu.asinh %x : tensor<2x3xf32>
%acosh_result = ipu.acosh %x : tensor<2x3xf32>
// CHECK-NEXT: %acosh_result = ipu.acosh %x : tensor<2x3xf32>
%atanh_result = ipu.atanh %x : tensor<2x3xf32>
// CHECK-NEXT: %atanh_result = ipu.atanh %x : tensor<2x3xf32>
%is_nan_result = ipu.is_nan %x : tensor<2x3xi1>
// CHECK-NEXT: %is_nan_result = ipu.is_nan %x : tensor<2x3xi1>
%is_inf_result = ipu.is_inf %x : tensor<2x3xi1>
// CHECK-NEXT: %is_inf_result = ipu.is_inf %x : tensor<2x3xi1>
%not_result = ipu.not %i : tensor<2x3xi32>
// CHECK-NEXT: %not_result = ipu.not %i : tensor<2x3xi32>
%count_result = ipu.population_count %i : tensor<2x3xi32>
// CHECK-NEXT: %count_result = ipu.population_count %i : tensor<2x3xi32>
%add_result = ipu.add %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %add_result = ipu.add %x, %x : tensor<2x3xf32>
%sub_result = ipu.sub %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %sub_result = ipu.sub %x, %x : tensor<2x3xf32>
%mul_result = ipu.mul %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %mul_result = ipu.mul %x, %x : tensor<2x3xf32>
%div_result = ipu.div %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %div_result = ipu.div %x, %x : tensor<2x3xf32>
%strict_div_result = ipu.strict_div %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %strict_div_result = ipu.strict_div %x, %x : tensor<2x3xf32>
%to_float8_result = ipu.to_float8 %x, %x : tensor<2x3xf8E4M3FNUZ>
// CHECK-NEXT: %to_float8_result = ipu.to_float8 %x, %x : tensor<2x3xf8E4M3FNUZ>
%pow_result = ipu.pow %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %pow_result = ipu.pow %x, %x : tensor<2x3xf32>
%fmod_result = ipu.fmod %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %fmod_result = ipu.fmod %x, %x : tensor<2x3xf32>
%mod_result = ipu.mod %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %mod_result = ipu.mod %x, %x : tensor<2x3xf32>
%max_result = ipu.max %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %max_result = ipu.max %x, %x : tensor<2x3xf32>
%min_result = ipu.min %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %min_result = ipu.min %x, %x : tensor<2x3xf32>
%atan2_result = ipu.atan2 %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %atan2_result = ipu.atan2 %x, %x : tensor<2x3xf32>
%where_positive_result = ipu.where_positive %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %where_positive_result = ipu.where_positive %x, %x : tensor<2x3xf32>
%and_result = ipu.and %i, %i : tensor<2x3xi32>
// CHECK-NEXT: %and_result = ipu.and %i, %i : tensor<2x3xi32>
%or_result = ipu.or %i, %i : tensor<2x3xi32>
// CHECK-NEXT: %or_result = ipu.or %i, %i : tensor<2x3xi32>
%xor_result = ipu.xor %i, %i : tensor<2x3xi32>
// CHECK-NEXT: %xor_result = ipu.xor %i, %i : tensor<2x3xi32>
%shift_left_result = ipu.shift_left %i, %i : tensor<2x3xi32>
// CHECK-NEXT: %shift_left_result = ipu.shift_left %i, %i : tensor<2x3xi32>
%shift_right_result = ipu.shift_right %i, %i : tensor<2x3xi32>
// CHECK-NEXT: %shift_right_result = ipu.shift_right %i, %i : tensor<2x3xi32>
%threefry_result = ipu.threefry %i, %i : tensor<2x3xi32>
// CHECK-NEXT: %threefry_result = ipu.threefry %i, %i : tensor<2x3xi32>
%equal_result = ipu.equal %x, %x : tensor<2x3xi1>
// CHECK-NEXT: %equal_result = ipu.equal %x, %x : tensor<2x3xi1>
%not_equal_result = ipu.not_equal %x, %x : tensor<2x3xi1>
// CHECK-NEXT: %not_equal_result = ipu.not_equal %x, %x : tensor<2x3xi1>
%less_result = ipu.less %x, %x : tensor<2x3xi1>
// CHECK-NEXT: %less_result = ipu.less %x, %x : tensor<2x3xi1>
%less_equal_result = ipu.less_equal %x, %x : tensor<2x3xi1>
// CHECK-NEXT: %less_equal_result = ipu.less_equal %x, %x : tensor<2x3xi1>
%greater_result = ipu.greater %x, %x : tensor<2x3xi1>
// CHECK-NEXT: %greater_result = ipu.greater %x, %x : tensor<2x3xi1>
%greater_equal_result = ipu.greater_equal %x, %x : tensor<2x3xi1>
// CHECK-NEXT: %greater_equal_result = ipu.greater_equal %x, %x : tensor<2x3xi1>
%where_result = ipu.where %b, %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %where_result = ipu.where %b, %x, %x : tensor<2x3xf32>
%clip_result = ipu.clip %x, %x, %x : tensor<2x3xf32>
// CHECK-NEXT: %clip_result = ipu.clip %x, %x, %x : tensor<2x3xf32>

%no_data = ipu.constant {value = dense<512x512xf32, absent>} : tensor<512x512xf32>
// CHECK: ipu.constant {value = dense<512x512xf32, absent>} : tensor<512x512xf32>
