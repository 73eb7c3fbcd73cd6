module {
  func.func @g(%arg0: !torch.vtensor<[1],ui8>, %arg1: !torch.vtensor<[1],ui8>) -> !torch.vtensor<[1],ui8> attributes {torch.onnx_meta.ir_version = 9 : si64, torch.onnx_meta.opset_version = 17 : si64, torch.onnx_meta.producer_name = "", torch.onnx_meta.producer_version = ""} {
    %none = torch.constant.none
    %0 = torch.operator "onnx.Mod"(%arg0, %arg1) : (!torch.vtensor<[1],ui8>, !torch.vtensor<[1],ui8>) -> !torch.vtensor<[1],ui8> 
    return %0 : !torch.vtensor<[1],ui8>
  }
}

