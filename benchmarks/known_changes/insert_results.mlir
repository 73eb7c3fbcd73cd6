#same = affine_map<(i) -> (i)>
func.func @main(%x: tensor<4xi32>) -> (tensor<6xi32>, tensor<6xi32>) {
  %ones = arith.constant dense<1> : tensor<6xi32>
  %fives = arith.constant dense<5> : tensor<6xi32>
  %init = tensor.empty() : tensor<4xi32>
  %twice, %square = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel"]}
      ins(%x : tensor<4xi32>) outs(%init, %init : tensor<4xi32>, tensor<4xi32>) {
  ^bb0(%v: i32, %unused0: i32, %unused1: i32):
    %sum = arith.addi %v, %v : i32
    %product = arith.muli %v, %v : i32
    linalg.yield %sum, %product : i32, i32
  } -> (tensor<4xi32>, tensor<4xi32>)
  %first = tensor.insert_slice %square into %ones[0] [4] [1] : tensor<4xi32> into tensor<6xi32>
  %second = tensor.insert_slice %twice into %fives[0] [4] [1] : tensor<4xi32> into tensor<6xi32>
  return %first, %second : tensor<6xi32>, tensor<6xi32>
}
