#!/bin/sh
# Exits with a status other than 0 while the failure is there.
# It needs the tools of requirements.txt on PATH.
set -e
cd "$(dirname "$0")"
iree-import-onnx repro.onnx -o imported.mlir
iree-compile imported.mlir --iree-hal-target-backends=llvm-cpu --iree-llvmcpu-target-cpu=generic -o repro.vmfb
