func.func @g(%a: !torch.vtensor<[1],ui8>, %b: !torch.vtensor<[1],ui8>) -> !torch.vtensor<[1],ui8> attributes {torch.onnx_meta.opset_version = 17 : si64} {
  %0 = torch.operator "onnx.Mod"(%a, %b) : (!torch.vtensor<[1],ui8>, !torch.vtensor<[1],ui8>) -> !torch.vtensor<[1],ui8>
  return %0 : !torch.vtensor<[1],ui8>
}
