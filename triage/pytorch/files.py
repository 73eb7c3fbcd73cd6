"""Tensors of PyTorch as the files that the stages pass on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..programs import tensor_files


def save(stem: str, tensors: Sequence[Any], folder: Path = Path("data"), *, for_onnx: bool = False) -> None:
    """The ONNX exporters give a complex number a last dimension of 2."""
    folder.mkdir(parents=True, exist_ok=True)
    if stem == "expected":
        (folder / "from-pytorch").touch()
    for index, tensor in enumerate(tensor.detach().cpu().resolve_conj().contiguous() for tensor in tensors):
        tensor = torch.view_as_real(tensor) if for_onnx and tensor.is_complex() else tensor
        path = tensor_files.path_for(folder, stem, index, tuple(tensor.shape), str(tensor.dtype).split(".")[1])
        if path.suffix == ".npy":
            tensor_files.save(folder, stem, index, tensor.numpy())
        else:
            path.write_bytes(tensor.flatten().view(torch.uint8).numpy().tobytes())


def read_tensor(path: Path) -> Any:
    if path.suffix != ".bin":
        return torch.from_numpy(tensor_files.load(path))
    *shape, _ = path.name.split(".")[-2].split("x")
    return torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.bfloat16).reshape([int(n) for n in shape])


def given_inputs(job: dict[str, Any]) -> list[Any]:
    return [read_tensor(Path(file)) for file in job["input_files"]]
