// RUN: ipuc-opt %s -p onnx-keep-parameters | filecheck %s --check-prefix=INFER
// RUN: ipuc-opt %s -p 'onnx-keep-parameters{constant-weights=false}' | filecheck %s --check-prefix=SETTABLE
// RUN: ipuc-opt %s -p 'onnx-keep-parameters{gradients="bias"}' | filecheck %s --check-prefix=GRADIENT
// RUN: ipuc-opt %s -p 'onnx-keep-parameters{optimizer="sgd" frozen="bias"}' | filecheck %s --check-prefix=TRAIN
// RUN: not ipuc-opt %s -p 'onnx-keep-parameters{optimizer="sgd" frozen="absent"}' 2>&1 | filecheck %s --check-prefix=UNKNOWN

%x = onnx.input {tensor = "x"} : tensor<4x2xf32>
%gain = onnx.parameter {tensor = "gain", value = dense<2xf32, [1.0, 2.0]>} : tensor<2xf32>
%bias = onnx.parameter {tensor = "bias", value = dense<2xf32, 0.5>} : tensor<2xf32>
%mean = onnx.parameter {tensor = "mean", value = dense<2xf32, 0.0>} : tensor<2xf32>
%variance = onnx.parameter {tensor = "variance", value = dense<2xf32, 1.0>} : tensor<2xf32>
%scales = onnx.parameter {tensor = "scales", value = dense<2xf32, [2.0, 1.0]>} : tensor<2xf32>
%rows = onnx.parameter {tensor = "rows", value = dense<2xi64, [0, 7]>} : tensor<2xi64>
%scale = onnx.Exp %gain : tensor<2xf32>
%marked = onnx.Sum %scale attributes {ipu.tap = #ipu.text<"scale">} : tensor<2xf32>
%normal = onnx.BatchNormalization %x, %marked, %bias, %mean, %variance {training_mode = 1} : tensor<4x2xf32>
%larger = onnx.Resize %normal, _, %scales : tensor<8x2xf32>
%y = onnx.Gather %larger, %rows : tensor<2x2xf32>
onnx.output %y {tensor = "y"}

// Plain inference keeps nothing.
// INFER-NOT: ipu.parameter
// INFER:     onnx.output
// INFER-NOT: ipu.assign

// Any float weight can be set, except one that a rule needs at compile time.
// SETTABLE:      %gain = ipu.parameter
// SETTABLE-NEXT: %bias = ipu.parameter
// SETTABLE-NEXT: %mean = ipu.parameter
// SETTABLE-NEXT: %variance = ipu.parameter
// SETTABLE-NEXT: %scales = onnx.parameter
// SETTABLE-NEXT: %rows = onnx.parameter
// SETTABLE-NOT:  ipu.assign

// A gradient keeps the weight that it names, and those from which a marked tensor is computed.
// GRADIENT:      %gain = ipu.parameter
// GRADIENT-NEXT: %bias = ipu.parameter
// GRADIENT-NEXT: %mean = onnx.parameter
// GRADIENT-NEXT: %variance = onnx.parameter
// GRADIENT-NOT:  ipu.parameter

// A frozen weight may fold. The running statistics are assigned at each run, and are not trained.
// TRAIN-DAG:  weight "bias" {untrained}
// TRAIN-DAG:  weight "mean" {statistic, untrained}
// TRAIN-DAG:  weight "variance" {statistic, untrained}
// TRAIN:      %gain = ipu.parameter
// TRAIN-NEXT: %bias = onnx.parameter
// TRAIN-NEXT: %mean = ipu.parameter
// TRAIN-NEXT: %variance = ipu.parameter
// TRAIN-NEXT: %scales = onnx.parameter
// TRAIN-NEXT: %rows = onnx.parameter
// TRAIN:      %normal, %[[MEAN:.*]], %[[VARIANCE:.*]] = onnx.BatchNormalization
// TRAIN:      ipu.assign %mean, %[[MEAN]]
// TRAIN-NEXT: ipu.assign %variance, %[[VARIANCE]]

// UNKNOWN: the model has no weight 'absent'
