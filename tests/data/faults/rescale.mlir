func.func @main(%x: tensor<4xui8>) -> tensor<4xi8> {
  %y = tosa.rescale %x {double_round = false, input_zp = 128 : i32, multiplier = array<i32: 1073741824>, output_zp = 0 : i32, per_channel = false, scale32 = true, shift = array<i8: 30>} : (tensor<4xui8>) -> tensor<4xi8>
  return %y : tensor<4xi8>
}
