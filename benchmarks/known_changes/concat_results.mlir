#same = affine_map<(i) -> (i)>
func.func @main(%x: tensor<16xi32>) -> tensor<32xi32> {
  %init = tensor.empty() : tensor<16xi32>
  %twice, %square = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel"]}
      ins(%x : tensor<16xi32>) outs(%init, %init : tensor<16xi32>, tensor<16xi32>) {
  ^bb0(%v: i32, %unused0: i32, %unused1: i32):
    %sum = arith.addi %v, %v : i32
    %product = arith.muli %v, %v : i32
    linalg.yield %sum, %product : i32, i32
  } -> (tensor<16xi32>, tensor<16xi32>)
  %whole = tensor.empty() : tensor<32xi32>
  %front = tensor.insert_slice %square into %whole[0] [16] [1] : tensor<16xi32> into tensor<32xi32>
  %both = tensor.insert_slice %twice into %front[16] [16] [1] : tensor<16xi32> into tensor<32xi32>
  return %both : tensor<32xi32>
}
