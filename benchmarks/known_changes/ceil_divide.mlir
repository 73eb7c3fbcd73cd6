func.func @main(%n: tensor<4xi32>, %d: tensor<4xi32>) -> tensor<4xi32> {
  %q = arith.ceildivsi %n, %d : tensor<4xi32>
  return %q : tensor<4xi32>
}
