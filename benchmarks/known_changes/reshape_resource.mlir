func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %flat = stablehlo.constant dense_resource<bias> : tensor<4xf32>
  %square = stablehlo.reshape %flat : (tensor<4xf32>) -> tensor<2x2xf32>
  %sum = stablehlo.add %x, %square : tensor<2x2xf32>
  return %sum : tensor<2x2xf32>
}
{-#
  dialect_resources: { builtin: { bias: "0x040000000000803F000000400000404000008040" } }
#-}
