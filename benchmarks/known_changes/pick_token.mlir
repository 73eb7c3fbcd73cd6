func.func @main(%states: !torch.vtensor<[8,10,48],f32>, %weights: !torch.vtensor<[48,24],f32>) -> !torch.vtensor<[8,24],f32> attributes {torch.onnx_meta.opset_version = 17 : si64} {
  %position = torch.operator "onnx.Constant"() {torch.onnx.value = dense<3> : tensor<si64>} : () -> !torch.vtensor<[],si64>
  %token = torch.operator "onnx.Gather"(%states, %position) {torch.onnx.axis = 1 : si64} : (!torch.vtensor<[8,10,48],f32>, !torch.vtensor<[],si64>) -> !torch.vtensor<[8,48],f32>
  %scores = torch.operator "onnx.MatMul"(%token, %weights) : (!torch.vtensor<[8,48],f32>, !torch.vtensor<[48,24],f32>) -> !torch.vtensor<[8,24],f32>
  return %scores : !torch.vtensor<[8,24],f32>
}
