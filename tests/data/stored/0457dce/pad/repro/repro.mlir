func.func @g(%a: !torch.vtensor<[3,5],f32>) -> !torch.vtensor<[5,9],f32> attributes {torch.onnx_meta.opset_version = 20 : si64} {
  %0 = torch.operator "onnx.Constant"() {torch.onnx.value = dense<[1, 2, 1, 2]> : tensor<4xsi64>} : () -> !torch.vtensor<[4],si64>
  %1 = torch.operator "onnx.Pad"(%a, %0) {torch.onnx.mode = "wrap"} : (!torch.vtensor<[3,5],f32>, !torch.vtensor<[4],si64>) -> !torch.vtensor<[5,9],f32>
  return %1 : !torch.vtensor<[5,9],f32>
}
