#!/bin/sh
# Runs the module on input.*, and writes actual.*. The original model gives expected.*.
# It needs the tools of requirements.txt on PATH.
set -e
cd "$(dirname "$0")"
iree-run-module --module=model.vmfb --device=local-sync --function=remainder --output=@actual.0.npy --input=@input.0.npy --input=@input.1.npy
