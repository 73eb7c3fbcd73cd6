#!/bin/sh
# Builds model.vmfb.
# It needs the tools of requirements.txt on PATH.
set -e
cd "$(dirname "$0")"
iree-import-onnx model.onnx -o imported.mlir
iree-compile imported.mlir --iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu --iree-llvmcpu-target-cpu=generic -o model.vmfb
