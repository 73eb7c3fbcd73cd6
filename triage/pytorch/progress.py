"""How far an export got, and what it learned of the model. The worker keeps it on disk, so that it outlasts a crash."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, TypedDict

PROGRESS_FILE = "exported.json"


class ModuleInput(TypedDict):
    name: str
    dtype: str
    dims: list[int | str]
    """A dynamic size has a name."""


class Interface(TypedDict):
    """What a caller of the module must know. Its names have only letters, digits and `_`."""

    inputs: list[ModuleInput]
    outputs: list[str]
    carried: dict[str, str]
    """By an input's name, the output of the call before that it takes."""
    generation: dict[str, Any] | None
    unread: list[str]
    """The model's inputs that the export has left out."""


@dataclass
class ExportProgress:
    phase: str | None = None
    """load, run, export, import or done. None if the worker never started."""
    problem: str | None = None
    """What is wrong with the model as the user gave it."""
    notes: list[str] = field(default_factory=list)
    depends: list[str] = field(default_factory=list)
    """The files and variables that the model has read."""
    revisions: dict[str, str] = field(default_factory=dict)
    """By each file of the model hub that it has read."""

    # The model
    state: list[str] = field(default_factory=list)
    """The names of what a call changes."""
    generates: bool = False
    has_attention: bool = False
    has_experts: bool = False

    # The export
    exporter: str | None = None
    opset: int | None = None
    is_strict: bool = False
    is_dynamic: bool = False
    traced_away: list[str] = field(default_factory=list)
    """What a tracing exporter has made a constant."""

    # The graph, on a route without ONNX
    ops: list[str] = field(default_factory=list)
    decomposable: list[str] | None = None
    """The ops that torch can decompose. None if there is no graph."""
    has_hidden_buffers: bool = False
    is_complex: bool = False

    # An exception
    op: str | None = None
    """The op that the importer was at."""
    branch: str | None = None
    """Advice on Python that depends on a tensor's values."""

    # The result
    written: list[str | int] = field(default_factory=list)
    """The buffers and inputs that the program writes to, which are its first results."""
    random: list[int] = field(default_factory=list)
    """The results that differ from one call to the next."""
    interface: Interface | None = None

    @classmethod
    def read(cls, folder: Path) -> "ExportProgress":
        """Read the record of the export in a folder. It is empty if there was none."""
        with suppress(OSError, ValueError):
            stored = json.loads((folder / PROGRESS_FILE).read_text("utf-8"))
            return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})
        return cls()

    def save(self) -> None:
        """Write the record into the current folder."""
        Path(PROGRESS_FILE).write_text(json.dumps(asdict(self)), "utf-8")
