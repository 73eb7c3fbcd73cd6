module {
  util.func public @g$async(%arg0: !hal.buffer_view, %arg1: !hal.fence, %arg2: !hal.fence) -> !hal.buffer_view attributes {inlining_policy = #util.inline.never, iree.abi.model = "coarse-fences", iree.abi.stub} {
    %int2 = torch.constant.int 2
    %int1 = torch.constant.int 1
    %none = torch.constant.none
    %str = torch.constant.str "circular"
    %0 = hal.tensor.import wait(%arg1) => %arg0 : !hal.buffer_view -> tensor<3x5xf32>
    %1 = torch_c.from_builtin_tensor %0 : tensor<3x5xf32> -> !torch.vtensor<[3,5],f32>
    %2 = torch.prim.ListConstruct %int2, %int2, %int1, %int1 : (!torch.int, !torch.int, !torch.int, !torch.int) -> !torch.list<int>
    %3 = torch.aten.pad %1, %2, %str, %none : !torch.vtensor<[3,5],f32>, !torch.list<int>, !torch.str, !torch.none -> !torch.vtensor<[5,9],f32>
    %4 = torch_c.to_builtin_tensor %3 : !torch.vtensor<[5,9],f32> -> tensor<5x9xf32>
    %5 = hal.tensor.barrier join(%4 : tensor<5x9xf32>) => %arg2 : !hal.fence
    %6 = hal.tensor.export %5 : tensor<5x9xf32> -> !hal.buffer_view
    util.return %6 : !hal.buffer_view
  }
  util.func public @g(%arg0: !hal.buffer_view) -> !hal.buffer_view attributes {iree.abi.stub} {
    %0 = util.null : !hal.fence
    %c-1_i32 = arith.constant -1 : i32
    %c0 = arith.constant 0 : index
    %device_0 = hal.devices.get %c0 : !hal.device
    %fence = hal.fence.create device(%device_0 : !hal.device) flags("None") : !hal.fence
    %1 = util.call @g$async(%arg0, %0, %fence) : (!hal.buffer_view, !hal.fence, !hal.fence) -> !hal.buffer_view
    %status = hal.fence.await until([%fence]) timeout_millis(%c-1_i32) flags("None") : i32
    util.return %1 : !hal.buffer_view
  }
}
