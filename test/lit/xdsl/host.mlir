// RUN: ipuc-opt %s -p cse | filecheck %s --check-prefixes=CHECK,CSE
// RUN: ipuc-opt %s -p dce | filecheck %s --check-prefixes=CHECK,DCE
// RUN: xdsl-opt %s -p canonicalize | filecheck %s --check-prefixes=CHECK,CANON

// Equal constants inside and outside a region stay apart, as nothing crosses its edge.
%outer = onnx.Constant {value = dense<2xf32, 1.0>} : tensor<2xf32>
onnx.output %outer {tensor = "outer"}
%y = host.region {label = "r"} {
  %inner = onnx.Constant {value = dense<2xf32, 1.0>} : tensor<2xf32>
  %twin = onnx.Constant {value = dense<2xf32, 1.0>} : tensor<2xf32>
  %dead = onnx.Neg %inner : tensor<2xf32>
  %sum = onnx.Add %inner, %twin : tensor<2xf32>
  host.print %sum {texts = ["", ""]}
  host.print %sum {texts = ["", ""]}
  %unused = host.python %sum {function = "log"} : tensor<2xf32>
  host.yield %sum
} : tensor<2xf32>
// CHECK:      %y = host.region
// CHECK-NEXT:   %inner = onnx.Constant
// CHECK-NOT:    onnx.Neg
// CSE:          onnx.Add %inner, %inner
// DCE:          onnx.Add %inner, %twin
// CANON:        onnx.Add %inner, %twin
// CHECK-NEXT:   host.print %sum
// CHECK-NEXT:   host.print %sum
// CHECK-NEXT:   host.python %sum

%f = host.function {label = "f"} {
  %own = onnx.Constant {value = dense<2xf32, 1.0>} : tensor<2xf32>
  host.print %own {texts = ["", ""]}
  host.yield
} : () -> ()
host.call %f
host.call %f
// CHECK:      host.print %own
// CHECK:      host.call %f
// CHECK-NEXT: host.call %f
