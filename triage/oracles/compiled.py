"""Another compilation of the same program as the reference, and what any module can tell of its own noise."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from triage.case import Case
from triage.oracles import compiled as compiled_oracle
from triage.oracles.oracle import CannotRun, Reference
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir.files import head_of
from triage.programs.tensor_files import Array
from triage.samples import review, search
from triage.samples.compare import NUDGE, typical_size, widened
from triage.samples.ranges import BadRange
from triage.samples.sample import Sample
from triage.samples.search import Refused
from triage.samples.signature import Signature
from triage.system.errors import BadInput, TriageError
from triage.system.files import new_folder
from triage.toolchains import Toolchain, flags, targets
from triage.toolchains.index import is_version, release_order, versions_of
from triage.trials.modules import call, compile_module, function_of, in_scratch_folder
from triage.trials.records import Run
from triage.trials.trial import Trial, most_input_bytes

NO_DATA_TILING = "--iree-opt-data-tiling=false"
_WITHOUT_OPTIMIZATION = (
    "--iree-opt-level=O0",
    "--iree-opt-const-eval=false",
    "--iree-opt-const-expr-hoisting=false",
    NO_DATA_TILING,
    "--iree-llvmcpu-enable-ukernels=none",
    "--iree-llvmcpu-disable-distribution",
)
_SAY_WHAT_IT_MEANS = ("--iree-input-", "--iree-torch-", "--iree-execution-model", "--compile-from")
_OLDER_RELEASES = 2

_PAIRS_OF_NUDGES = 2
_MOST_OWN_NOISE = 1e-3
"""Beside the element. A module that is unstable may be so by the very bug that is sought."""

_PROMOTING = ("--iree-input-promote-f16-to-f32", "--iree-input-promote-bf16-to-f32")
_SUMS = re.compile(
    rb"reduc|matmul|matvec|vecmat|conv(?!ert)|dot|pool|sum|mean|softmax|norm|scan|mm\b|linear|einsum|attention",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class OtherCompilation:
    name: str
    """Completes "compared with ..."."""
    flags: tuple[str, ...] | None = None
    iree: str | None = None

    def named_in(self, case: Case) -> Case:
        """The case as if the user had named this reference."""
        return case.with_options(reference_flags=self.flags, reference_iree=self.iree)


def reference_setup(case: Case, toolchain: Toolchain) -> tuple[Case, Toolchain]:
    """The case and toolchain that the user named as the reference."""
    options = case.options
    chosen = options.compile_flags if options.reference_flags is None else options.reference_flags
    case = case.with_options(compile_flags=chosen, reference_iree=None, reference_flags=None, finds_reference=False)
    if targets.chooses_backend(options.reference_flags or ()):
        on_any_device = tuple(flag for flag in options.run_flags if not flag.startswith("--device"))
        case = case.with_options(target=None, run_flags=on_any_device).without_its_place()
    case = case.with_options(max_module_size=None, max_peak_memory=None)
    return case, toolchain.variant("iree", options.reference_iree) if options.reference_iree else toolchain


def of_this_release(toolchain: Toolchain, compile_flags: Sequence[str]) -> Iterator[OtherCompilation]:
    """Yield other compilations by this release. Those that share the least with the given one come first."""
    kept = [flag for flag in compile_flags if flag.startswith(_SAY_WHAT_IT_MEANS)]
    plain = [flag for flag in _WITHOUT_OPTIMIZATION if flags.understands(toolchain.iree, flag)]
    if targets.backend_in(compile_flags) != "vmvx":
        untiled = [flag for flag in plain if flag == NO_DATA_TILING]
        yield OtherCompilation("the same program on vmvx", ("--iree-hal-target-backends=vmvx", *untiled, *kept))
    on_a_cpu = ("--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic")
    yield OtherCompilation("the same program on llvm-cpu, without optimizations", (*on_a_cpu, *plain, *kept))


def of_other_releases(toolchain: Toolchain) -> Iterator[OtherCompilation]:
    """The latest, and those just before this one. Each costs a download."""
    using = toolchain.iree.version
    with suppress(TriageError):
        known = versions_of("iree-base-compiler", toolchain.spec.find_links)
        releases = sorted(known, key=lambda version: release_order("iree", version), reverse=True)
        older = [v for v in releases if is_version(using) and release_order("iree", v) < release_order("iree", using)]
        for version in dict.fromkeys([*releases[:1], *older[:_OLDER_RELEASES]]):
            if version != using:
                yield OtherCompilation(f"the same program on IREE {version}", iree=version)


def compiled_as_the_reference(trial: Trial, case: Case, folder: Path | None = None) -> Trial:
    """Compile the trial's program again, as the reference that `case` names. Raises CannotRun."""
    if trial.run.mlir is None or trial.run.compile_input is None:
        raise CannotRun("the program did not reach the compiler")
    case = case.on_file(trial.run.mlir).with_options(function=function_of(trial))
    folder = folder or trial.run.folder / "reference"
    folder.mkdir(parents=True, exist_ok=True)
    run = Run(folder, mlir=trial.run.mlir, compile_input=trial.run.compile_input, parameters=trial.run.parameters)
    other = Trial(*reference_setup(case, trial.toolchain), run)
    run.stages["iree-compile"] = compile_module(other)
    if run.failure:
        why = f"the reference compilation fails too ({run.failure.message[:200]})"
        raise CannotRun(why, by_machine=not run.failure.traits.is_cacheable)
    return other


def outputs_of(module: Trial, inputs: Sequence[Data], scratch: Path, like: Sequence[Data] = ()) -> tuple[Data, ...]:
    """Run a reference module on some inputs, and return its outputs. Raises CannotRun."""
    called = call(in_scratch_folder(module, scratch), inputs, like)
    if called.record.failures:
        failure = called.record.failures[0]
        raise CannotRun(
            f"the reference compilation fails too ({failure.message[:200]})", not failure.traits.is_cacheable
        )
    if called.outputs is None:
        raise CannotRun("a result is neither a tensor nor a number")
    return called.outputs


def recomputed(module: Trial, samples: Sequence[Sample], source: str, scratch: Path) -> list[Sample]:
    """Give samples the outputs of another compilation. It must run the first, and may refuse the others."""
    found: list[Sample] = []
    for sample in samples:
        try:
            expected = outputs_of(module, sample.inputs, scratch, sample.expected)
            found.append(replace(sample, expected=expected, source=source))
        except CannotRun:
            if not found:
                raise
    return found


def as_arguments(arrays: Sequence[Array], numbers: Sequence[bool], scratch: Path) -> tuple[Data, ...]:
    """Store arrays as a call's inputs. `numbers` says which are passed as plain numbers."""
    stored = tensors.store(new_folder(scratch), "input", arrays)
    plain = (
        f"{np.real(array).item():.6g}" if is_plain else "" for array, is_plain in zip(arrays, numbers, strict=True)
    )
    return tuple(Data(text) if text else data for text, data in zip(plain, stored, strict=True))


def searched(
    trial: Trial, module: Trial | None, signature: Signature, numbers: Sequence[bool], source: str | None, scratch: Path
) -> Iterator[Sample]:
    """The made-up samples that the reference runs, or with no reference the first alone. Raises Refused."""
    like: tuple[Data, ...] = ()

    def evaluate(arrays: list[Array]) -> list[Array]:
        nonlocal like
        try:
            like = outputs_of(module, as_arguments(arrays, numbers, scratch), scratch, like) if module else ()
            return list(map(tensors.load, like))
        except (CannotRun, BadInput) as why:
            if isinstance(why, CannotRun) and why.by_machine:
                raise
            raise Refused(str(why)) from None

    options = trial.case.options
    wanted = options.search if module else replace(options.search, is_on=False)
    try:
        for draw in search.made_up(signature, evaluate, wanted, most_input_bytes(options)):
            inputs = as_arguments(draw.inputs, numbers, scratch)
            yield Sample(inputs, tensors.store(new_folder(scratch), "expected", draw.outputs), source, draw.label)
    except BadRange as why:
        raise BadInput(f"{why}.") from None


def _moves(module: Trial, sample: Sample, scratch: Path, is_the_suspect: bool) -> Iterator[list[Array | None]]:
    """Yield how far a module's outputs move when its inputs are nudged. It does not show what is inside it."""
    with suppress(BadInput, CannotRun):
        floats = {index: tensors.load(data) for index, data in enumerate(sample.inputs) if tensors.holds_floats(data)}
        if not floats:
            return
        exact = outputs_of(module, sample.inputs, scratch)
        before = list(map(tensors.load, exact))
        for number in range(2 * _PAIRS_OF_NUDGES):
            random, inputs, sign = np.random.default_rng(number // 2), list(sample.inputs), (-1) ** number
            for index, array in floats.items():
                by = (
                    NUDGE.get(array.dtype.name, 0)
                    * random.uniform(0.5, 1, array.shape)
                    * random.choice([-1, 1], array.shape)
                )
                with np.errstate(all="ignore"):
                    nudged = np.asarray(widened(array) * (1 + sign * by)).astype(array.dtype)
                (inputs[index],) = tensors.store(new_folder(scratch), "input", [nudged])
            moves = review.noise_per_output(before, list(map(tensors.load, outputs_of(module, inputs, scratch, exact))))
            caps = (_MOST_OWN_NOISE * _typical_or_own(array) if is_the_suspect else np.inf for array in before)
            yield [None if move is None else np.minimum(move, cap) for move, cap in zip(moves, caps, strict=True)]


def _typical_or_own(array: Array) -> Array:
    return np.asarray(np.maximum(np.nan_to_num(np.abs(widened(array)), posinf=0), typical_size(array)))


@dataclass(frozen=True)
class CompiledReference(Reference):
    """A module that IREE has compiled. It tells its own noise when its inputs are nudged."""

    module: Trial
    source: str | None
    """What its outputs are called, as a sample's source."""
    scratch: Path
    is_the_suspect: bool = False
    """It is the very module that is judged, so only little of its noise counts."""
    wide_sums: Callable[[Sample], list[Array] | None] = lambda sample: None
    """Gives the outputs with each sum taken in a wide type, where that makes a difference."""

    def second_opinion(self, sample: Sample) -> review.SecondOpinion:
        moves = partial(_moves, self.module, sample, self.scratch, self.is_the_suspect)
        return review.SecondOpinion(moves, summed_widely=partial(self.wide_sums, sample))

    def expect(self, samples: Sequence[Sample]) -> list[Sample | None]:
        return list(map(self._with_outputs, samples))

    def _with_outputs(self, sample: Sample) -> Sample | None:
        with suppress(CannotRun):
            return replace(sample, expected=outputs_of(self.module, sample.inputs, self.scratch), source=self.source)
        return None


class Promoted:
    """The program as IREE compiles it with float32 in place of its 16-bit floats. That serves any dialect.

    A reference that sums in a narrow type stalls where IREE may not.
    """

    def __init__(self, trial: Trial, scratch: Path) -> None:
        self.trial, self.scratch = trial, scratch

    @cached_property
    def _module(self) -> Trial | None:
        trial = self.trial
        text = head_of(trial.run.mlir) if trial.run.mlir else b""
        if b"f16" not in text or not _SUMS.search(text):
            return None
        for reference in of_this_release(trial.toolchain, trial.run.compile_flags):
            case = trial.case.with_options(reference_flags=(*(reference.flags or ()), *_PROMOTING), reference_iree=None)
            try:
                return compiled_oracle.compiled_as_the_reference(trial, case, new_folder(self.scratch))
            except CannotRun as why:
                if why.by_machine:
                    raise
        return None

    def outputs(self, sample: Sample) -> list[Array] | None:
        """Run the program with wide sums. None if it sums no narrow floats, or does not run that way.

        Raises CannotRun.
        """
        if self._module is None:
            return None
        with suppress(BadInput):
            arrays = (
                each.astype(np.float32) if "float16" in each.dtype.name else each
                for each in map(tensors.load, sample.inputs)
            )
            inputs = tensors.store(new_folder(self.scratch), "input", arrays)
            try:
                return list(map(tensors.load, compiled_oracle.outputs_of(self._module, inputs, self.scratch)))
            except CannotRun as why:
                if why.by_machine:
                    raise
        return None
