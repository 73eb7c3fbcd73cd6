#!/bin/sh
# Exits with a status other than 0 while the failure is there.
# It needs the tools of requirements.txt on PATH.
set -e
cd "$(dirname "$0")"
iree-import-onnx repro.onnx -o imported.mlir
iree-compile imported.mlir --iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu --iree-llvmcpu-target-cpu=generic -o repro.vmfb
iree-run-module --module=repro.vmfb --device=local-sync --function=g --input=@input.0.npy --input=@input.1.npy --expected_output=1xi8=@expected.0.1xi8.bin
