"""A case: a program, its input data, and the stage options."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from triage.programs.data import Data
from triage.programs.mlir.step_functions import StepFunctions
from triage.programs.model import SUFFIXES, Model
from triage.samples.ranges import SizeRange
from triage.samples.search import Search
from triage.system.processes import Limits
from triage.toolchains import targets

DEFAULT_TIMEOUT = 900.0
OWN_EVALUATION = "triage's own evaluation"
LOCAL, QEMU = "local", "qemu"


@dataclass(frozen=True)
class Export:
    """How a PyTorch model is built and exported."""

    mode: str | None = None
    """onnx, direct or turbine. None is the route of the script's own export, or else onnx."""
    exporter: str | None = None
    """dynamo or torchscript. None is that torch version's default."""
    opset: int | None = None
    dtype: str | None = None
    dynamic: tuple[tuple[int, int], ...] = ()
    """Pairs of an input's index and an axis."""
    random_weights: bool = False
    layers: int | None = None
    trust_remote_code: bool = False
    decompose: tuple[str, ...] = ()
    """The aten ops that torch's own decompositions replace before the export."""
    symbolics: tuple[str, ...] = ()
    """The aten ops for which the TorchScript exporter is given a translation."""
    dynamic_names: tuple[str, ...] = ()
    """Each is NAME:AXIS, batch, length or all."""
    forms: tuple[str, ...] = ()
    """The aten ops that triage's equivalent forms replace."""
    changes: tuple[str, ...] = ()
    """The changes of a fix that are not about one op, by their names in `pytorch.exporting`."""


@dataclass(frozen=True)
class Archive:
    """A file of named parameters."""

    scope: str | None
    """None is whichever the program asks for."""
    file: Path

    def flag(self, name: str) -> str:
        """Spell the runtime's flag for this archive, with its file under this name."""
        return f"--parameters={self.scope}={name}" if self.scope else f"--parameters={name}"


@dataclass(frozen=True)
class Options:
    backend: str | None = "llvm-cpu"
    """None adds no flags of triage's own."""
    compile_flags: tuple[str, ...] = ()
    run_flags: tuple[str, ...] = ()
    function: str | None = None
    input_shapes: tuple[tuple[int, ...], ...] = ()
    tolerance: tuple[float, float] | None = None
    """Absolute and relative. With None, the reference's own noise decides."""
    reference_iree: str | None = None
    reference_flags: tuple[str, ...] | None = None
    """With either of these, the expected outputs come from another compilation of the same program."""
    evaluator: str = "onnxruntime"
    """Or onnx.reference: which of them is asked first for an ONNX model's outputs. For MLIR, OWN_EVALUATION."""
    timeout: float = DEFAULT_TIMEOUT
    memory: int | None = None
    export: Export = field(default_factory=Export)
    import_flags: tuple[str, ...] = ()
    onnx_opset: int | None = None
    """The opset that an ONNX input is converted to before its import."""
    target: str | None = None
    """A GPU architecture, a CPU or a triple."""
    parameters: tuple[Archive, ...] = ()
    finds_reference: bool = True
    """MLIR that has no expected outputs is compared with another compilation, unasked."""
    is_a_probe: bool = False
    """Its verdict only steers a search, whose result is judged in full."""
    search: Search = field(default_factory=Search)
    max_slowdown: float | None = None
    """With it, a module that runs is timed, and is slow if it takes more than so many times the reference's time."""
    on: str | None = None
    """Where the module runs: local, qemu or ssh://[USER@]HOST[:PORT]. None is here, under qemu if it needs that."""
    runtime: Path | None = None
    """The user's own build of IREE's runtime for that place."""
    max_module_size: int | None = None
    max_peak_memory: int | None = None
    """Bytes. A module that has more, or whose call allocates more, is too big."""
    functions: StepFunctions | None = None
    """Those that a generating model's module gets beside its step."""
    module: Path | None = None
    """A built module, which is judged in place of a new one."""

    @property
    def is_over_ssh(self) -> bool:
        return self.on not in (None, LOCAL, QEMU)

    @property
    def is_for_a_cpu(self) -> bool:
        return (targets.backend_in(self.compile_flags) or self.backend) == "llvm-cpu"

    @property
    def compares_compilations(self) -> bool:
        return self.reference_iree is not None or self.reference_flags is not None

    @property
    def recomputes_mlir(self) -> bool:
        """Whether an edited MLIR program has a reference too."""
        return self.compares_compilations or self.evaluator == OWN_EVALUATION


@dataclass(frozen=True)
class UserTest:
    """The user's own way to show the failure. `{}` in the command stands for the program's file."""

    command: tuple[str, ...] = ()
    match: str | None = None
    script: Path | None = None


@dataclass(frozen=True)
class Case:
    model: Model
    options: Options = field(default_factory=Options)
    inputs: tuple[Data, ...] = ()
    expected: tuple[Data, ...] = ()
    test: UserTest | None = None

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def format(self) -> str:
        return self.model.format

    @property
    def is_pytorch(self) -> bool:
        return self.format == "pytorch"

    @property
    def is_onnx(self) -> bool:
        return self.format == "onnx"

    @property
    def is_mlir(self) -> bool:
        return self.format == "mlir"

    @property
    def path(self) -> Path:
        assert self.model.path, "a model from the hub has no file"
        return self.model.path

    @property
    def route(self) -> str:
        """How a PyTorch model reaches the compiler."""
        return self.options.export.mode or (self.model.torch and self.model.torch.route) or "onnx"

    @property
    def has_own_command(self) -> bool:
        return self.test is not None and bool(self.test.command or self.test.script)

    @property
    def is_plain_script(self) -> bool:
        return self.model.torch is not None and self.model.torch.plain

    @property
    def has_private_data(self) -> bool:
        """Whether its inputs may be the user's real data, as a script's example inputs may be too."""
        is_a_script = self.model.torch is not None and self.model.torch.form != "hub"
        return is_a_script or bool(self.model.test_data) or not all(data.made_up for data in self.inputs)

    @property
    def files(self) -> list[Path]:
        """All that the case names on disk."""
        script = self.test.script if self.test else None
        data = (each.file for each in self.inputs + self.expected)
        archives = (each.file for each in self.options.parameters)
        return [path for path in (self.model.path, *self.model.test_sets, script, *data, *archives) if path]

    def with_options(self, **changes: Any) -> "Case":
        return replace(self, options=replace(self.options, **changes))

    def with_export(self, **changes: Any) -> "Case":
        return self.with_options(export=replace(self.options.export, **changes))

    def on_file(self, path: Path, inputs: tuple[Data, ...] = (), expected: tuple[Data, ...] = ()) -> "Case":
        """The same options on another ONNX or MLIR program, which is taken at its own opset and on this data alone."""
        model = Model(self.name, SUFFIXES[path.suffix.lower()], path)
        case = self.with_options(onnx_opset=None, module=None).with_sizes(())
        return replace(case, model=model, inputs=inputs, expected=expected).on_its_own_data()

    def on_its_own_data(self) -> "Case":
        """Turn the search off if the case has data. A repro is not about what else a search may find."""
        return self.without_search() if self.inputs or self.expected else self

    def for_failures_of(self, kind: str) -> "Case":
        """Prepare the case for questions on a failure of this kind. Only that kind's budget still holds."""
        case = self.with_options(functions=None)
        case = case if kind == "too-big" else case.with_options(max_module_size=None, max_peak_memory=None)
        return case if kind == "slow" else case.with_options(max_slowdown=None)

    def without_its_place(self) -> "Case":
        """Forget the machine and the runtime that the user chose. The module then runs here, or under qemu."""
        return self.with_options(on=None, runtime=None)

    def with_sizes(self, sizes: Sequence[SizeRange]) -> "Case":
        return self.with_options(search=replace(self.options.search, sizes=tuple(sizes)))

    def without_search(self) -> "Case":
        return self.with_options(search=replace(self.options.search, is_on=False, sizes=()))


def limits_of(options: Options) -> Limits:
    return Limits(options.timeout, options.memory or int(psutil.virtual_memory().total * 0.9))
