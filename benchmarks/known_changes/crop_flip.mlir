func.func @main(%grid: tensor<3x7xf32>) -> tensor<3x4xf32> {
  %crop = stablehlo.slice %grid [0:3, 2:6] : (tensor<3x7xf32>) -> tensor<3x4xf32>
  %flip = stablehlo.reverse %crop, dims = [1] : tensor<3x4xf32>
  return %flip : tensor<3x4xf32>
}
