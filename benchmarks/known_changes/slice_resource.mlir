func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %table = arith.constant dense_resource<table> : tensor<4xf32>
  %tail = tensor.extract_slice %table[2] [2] [1] : tensor<4xf32> to tensor<2xf32>
  return %tail : tensor<2xf32>
}
{-#
  dialect_resources: { builtin: { table: "0x040000000000803F000000400000404000008040" } }
#-}
