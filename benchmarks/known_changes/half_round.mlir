func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %narrow = arith.truncf %x : tensor<4xf32> to tensor<4xf16>
  %kept = util.optimization_barrier %narrow : tensor<4xf16>
  %wide = arith.extf %kept : tensor<4xf16> to tensor<4xf32>
  return %wide : tensor<4xf32>
}
