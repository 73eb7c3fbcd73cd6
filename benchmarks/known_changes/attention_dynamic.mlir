func.func @main(%q: tensor<?x?x?xf32>, %k: tensor<?x?x?xf32>, %v: tensor<?x?x?xf32>, %init: tensor<?x?x?xf32>) -> tensor<?x?x?xf32> {
  %scale = arith.constant 0.5 : f32
  %mixed = iree_linalg_ext.attention {indexing_maps = [
      affine_map<(b, m, n, c, s) -> (b, m, c)>, affine_map<(b, m, n, c, s) -> (b, s, c)>,
      affine_map<(b, m, n, c, s) -> (b, s, n)>, affine_map<(b, m, n, c, s) -> ()>,
      affine_map<(b, m, n, c, s) -> (b, m, n)>]}
      ins(%q, %k, %v, %scale : tensor<?x?x?xf32>, tensor<?x?x?xf32>, tensor<?x?x?xf32>, f32)
      outs(%init : tensor<?x?x?xf32>) {
  ^bb0(%s: f32):
    iree_linalg_ext.yield %s : f32
  } -> tensor<?x?x?xf32>
  return %mixed : tensor<?x?x?xf32>
}
