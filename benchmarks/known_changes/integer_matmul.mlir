func.func @main(%a: tensor<96x80xi32>, %b: tensor<80x160xi32>, %c: tensor<96x160xi32>) -> tensor<96x160xi32> {
  %r = linalg.matmul ins(%a, %b : tensor<96x80xi32>, tensor<80x160xi32>) outs(%c : tensor<96x160xi32>) -> tensor<96x160xi32>
  return %r : tensor<96x160xi32>
}
