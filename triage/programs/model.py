"""A program to put through the pipeline."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Format = Literal["pytorch", "onnx", "mlir"]


@dataclass(frozen=True)
class TorchSource:
    """How to load a PyTorch model."""

    form: Literal["hub", "script", "pt2"]
    source: str
    """A Hugging Face id, or the path of a folder or file."""
    cwd: str = ""
    """Where a script runs."""
    loader: str = ""
    """A class of transformers. Without one, the checkpoint's own architecture."""
    config: dict[str, Any] = field(default_factory=dict)
    """The architecture's numbers, so that --random-weights needs no download."""
    gptq: dict[str, Any] = field(default_factory=dict)
    random_layers: int = 0
    """The default depth under --random-weights."""
    always_random: bool = False
    plain: bool = False
    """A repro: a script that shows its failure under plain Python."""
    route: str = ""
    """The one that a script's own export takes."""


@dataclass(frozen=True)
class Model:
    name: str
    format: Format
    path: Path | None = None
    """The file, which a model from the hub does not have."""
    torch: TorchSource | None = None
    test_data: Path | None = None
    """An ONNX test folder's first test_data_set_N."""
    attachment: str | None = None
    """The text, archive or report that `path` was made from, with the choice in it."""
    attachment_was: str = ""
    """Its fingerprint then."""

    @property
    def test_sets(self) -> list[Path]:
        sets = filter(Path.is_dir, self.test_data.parent.glob("test_data_set_*")) if self.test_data else ()
        return sorted(sets, key=lambda folder: (len(folder.name), folder.name))


SUFFIXES: dict[str, Format] = {".py": "pytorch", ".pt2": "pytorch", ".onnx": "onnx", ".mlir": "mlir", ".mlirbc": "mlir"}


def origin_of(model: Model) -> str:
    return str(model.path or (model.torch.source if model.torch else ""))
