"""What a module is run with, and what it is expected to give."""

from contextlib import suppress
from pathlib import Path

from triage.pipeline import parameters
from triage.pipeline.case import Case
from triage.pipeline.execute import Shortcuts
from triage.pipeline.job import Job
from triage.pipeline.other_compilations import Reference, of_this_release, reference_setup
from triage.programs import tensors
from triage.programs.data import Data

GIVEN, PYTORCH, OTHER_COMPILATION = "the given outputs", "PyTorch", "the reference compilation"
"""Where expected outputs may come from, beside ONNX's two implementations."""

_UNASKED_SECONDS = 20.0
"""A reference that nobody asked for gets this long for each stage, and five times what the module itself took."""


class CannotRun(Exception):
    def __init__(self, why: str, by_machine: bool = False) -> None:
        super().__init__(why)
        self.by_machine = by_machine


def _onnx_data(job: Job, model: Path) -> str | None:
    """Fill in what the case does not give. Returns the reference's name, if it computed the expected outputs."""
    from triage.pipeline import reference

    case, run, folder = job.case, job.run, job.run.folder / "data"
    try:
        if case.model.test_data and not run.inputs:
            inputs, outputs = reference.test_data(model, case.model.test_data)
            run.inputs = tensors.store(folder, "input", inputs)
            run.expected = run.expected or tensors.store(folder, "expected", outputs)
        elif not run.inputs:
            run.inputs = tensors.store(folder, "input", reference.example_inputs(model, case.options.input_shapes))
        if run.expected or case.options.compares_compilations:
            return None
        place = folder / "reference" if case.format == "pytorch" else folder
        run.expected, source = reference.outputs_of(model, run.inputs, place, case.options)
        return source
    except reference.NoReference as error:
        stopped = isinstance(error, reference.ReferenceStopped)
        # Given inputs are worth running anyway. Made-up ones may be what the reference refused.
        if stopped or not case.inputs:
            raise CannotRun(f"there is no reference ({error})", by_machine=stopped) from None
        return None


def settle_data(job: Job) -> str | None:
    """Settle the run's inputs and expected outputs. Returns what the latter come from."""
    case, run, folder = job.case, job.run, job.run.folder / "data"
    run.inputs, run.expected, source = case.inputs, case.expected, GIVEN
    if case.format == "pytorch":
        run.inputs = tensors.stored(folder, "input")
        if not case.expected and (folder / "from-pytorch").exists():
            run.expected, source = tensors.stored(folder, "expected"), PYTORCH
    if run.onnx:
        # A model that was converted to another opset is held to the outputs of the user's own.
        source = _onnx_data(job, case.path if case.format == "onnx" else run.onnx) or source
    elif not run.inputs and not run.expected and case.options.function is None:
        if not (case.options.compares_compilations or case.options.input_shapes or case.options.makes_up_inputs):
            raise CannotRun("MLIR brings no inputs. Give --input, or --input-shape for made-up ones")
        run.inputs = _example_inputs(job)
    if case.options.compares_compilations and not case.expected:
        run.expected, source = _other_compilation(job, case), OTHER_COMPILATION
    return source if run.expected else None


def _example_inputs(job: Job) -> tuple[Data, ...]:
    from triage.pipeline.mlir_tool import example_inputs

    assert job.run.mlir
    arrays = example_inputs(job.run.mlir, job.case, job.toolchain)
    if arrays is None:
        raise CannotRun("no inputs can be made up for this function. Give --input")
    return tensors.store(job.run.folder / "data", "input", arrays)


def _other_compilation(job: Job, case: Case) -> tuple[Data, ...]:
    from triage.pipeline.runner import run_stages

    assert job.run.mlir
    case, toolchain = reference_setup(case.on_file(job.run.mlir, job.run.inputs), job.toolchain)
    case = case.with_options(function=case.options.function or "")
    other = run_stages(case, toolchain, job.run.folder / "reference", shortcuts=Shortcuts(warm=True))
    if other.failure:
        why = f"the reference compilation fails too ({other.failure.message[:200]})"
        raise CannotRun(why, by_machine=not other.failure.traits.lasts)
    return tensors.stored(other.folder / "data", "actual")


def unasked_reference(job: Job, seconds: float) -> Reference | None:
    """The first other compilation that runs, for a module that took so long. Sets the run's expected outputs."""
    run, options = job.run, job.case.options
    if run.onnx or not options.finds_reference:
        return None
    case = job.case.with_options(timeout=min(options.timeout, _UNASKED_SECONDS + 5 * (run.seconds + seconds)))
    for reference in of_this_release(job.toolchain, run.compile_flags):
        with suppress(CannotRun):
            run.expected = _other_compilation(job, reference.named_in(case))
            return reference
    return None


def settle_parameters(job: Job) -> tuple[str, ...]:
    """Settle the run's archives. Returns a note if they were made up."""
    run, given = job.run, job.case.options.parameters
    named = parameters.named_in(run.mlir) if run.mlir else []
    run.parameters = tuple(parameters.scoped(given, named))
    # Outputs that were computed with the real parameters say nothing about made-up ones.
    has_own = given or any(flag.startswith(parameters.FLAG) for flag in job.case.options.run_flags)
    if has_own or not named or job.case.expected:
        return ()
    (run.folder / "data").mkdir(exist_ok=True)
    run.parameters = tuple(parameters.splats(named, job.toolchain.iree, run.folder / "data"))
    return (parameters.MADE_UP,)
