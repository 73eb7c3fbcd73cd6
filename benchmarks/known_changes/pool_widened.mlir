func.func @main(%x: tensor<1x24x70x70xi8>) -> tensor<1x24x1x1xf32> {
  %zero = arith.constant 0.0 : f32
  %wide = arith.sitofp %x : tensor<1x24x70x70xi8> to tensor<1x24x70x70xf32>
  %window = tensor.empty() : tensor<70x70xf32>
  %init = tensor.empty() : tensor<1x24x1x1xf32>
  %start = linalg.fill ins(%zero : f32) outs(%init : tensor<1x24x1x1xf32>) -> tensor<1x24x1x1xf32>
  %sums = linalg.pooling_nchw_sum {dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>}
      ins(%wide, %window : tensor<1x24x70x70xf32>, tensor<70x70xf32>)
      outs(%start : tensor<1x24x1x1xf32>) -> tensor<1x24x1x1xf32>
  return %sums : tensor<1x24x1x1xf32>
}
