"""Warn of the options that have no effect on the given input."""

from collections.abc import Callable, Iterator, Sequence

from triage.case import Case, Export, Options
from triage.opening.user_options import Given
from triage.stages import STAGES
from triage.system.progress import log
from triage.toolchains import targets

Why = Callable[[Case, str], str | None]
"""Given the case and the last stage, why an option has no effect. None if it has one."""


def _not_pytorch(case: Case, last: str) -> str | None:
    return None if case.is_pytorch else "it is for PyTorch models"


def _not_from_the_hub(case: Case, last: str) -> str | None:
    return None if case.model.torch and case.model.torch.form == "hub" else "it is for Hugging Face models"


def _no_onnx(case: Case, last: str) -> str | None:
    if case.is_pytorch and case.route != "onnx":
        return f"--mode {case.route} makes no ONNX"
    return "the input is MLIR" if case.is_mlir else None


def _skips(stage: str) -> Why:
    def why(case: Case, last: str) -> str | None:
        if case.has_own_command:
            return "your own command runs in place of the stages"
        return f"the run stops before {stage}" if STAGES.index(last) < STAGES.index(stage) else None

    return why


def _data_unused(case: Case, last: str) -> str | None:
    """An export reads the inputs too."""
    return None if case.is_pytorch else _skips("inference")(case, last)


def _has_data(case: Case, last: str) -> str | None:
    return "the inputs are given" if not case.is_pytorch and (case.inputs or case.model.test_data) else None


def _has_expected(case: Case, last: str) -> str | None:
    return "the expected outputs are given" if case.expected else None


def _has_no_targets(case: Case, last: str) -> str | None:
    backend = targets.backend_in(case.options.compile_flags) or case.options.backend
    known = targets.BACKENDS.get(backend or "")
    return f"{backend} has no targets to choose from" if known and not known.target_flags else None


def _no_machine_is_asked(case: Case, last: str) -> str | None:
    """Over ssh, the other machine also says what to compile for."""
    return _skips("iree-compile" if case.options.is_over_ssh else "inference")(case, last)


_NOT_RUN = _skips("inference")
_TABLE: dict[str, tuple[str, Sequence[Why]]] = {
    "mode": ("--mode", [_not_pytorch]),
    "exporter": ("--exporter", [_not_pytorch, _no_onnx]),
    "opset": ("--opset", [_no_onnx, _skips("model-run")]),
    "dtype": ("--todtype", [_not_pytorch]),
    "dynamic": ("--dynamic", [_not_pytorch]),
    "dynamic_names": ("--dynamic", [_not_pytorch]),
    "random_weights": ("--random-weights", [_not_from_the_hub]),
    "layers": ("--layers", [_not_from_the_hub]),
    "trust_remote_code": ("--trust-remote-code", [_not_from_the_hub]),
    "torch": ("--torch", [_not_pytorch]),
    "requirements": ("--with", [_not_pytorch]),
    "import_flags": ("--import-flag", [_no_onnx, _skips("onnx-import")]),
    "backend": ("--backend", [_skips("iree-compile")]),
    "target": ("--target", [_skips("iree-compile"), _has_no_targets]),
    "parameters": ("--parameters", [_NOT_RUN]),
    "compile_flags": ("--compile-flag", [_skips("iree-compile")]),
    "run_flags": ("--run-flag", [_NOT_RUN]),
    "function": ("--function", [_NOT_RUN]),
    "inputs": ("--input", [_data_unused]),
    "input_shapes": ("--input-shape", [_data_unused, _has_data]),
    "expected": ("--expected-output", [_NOT_RUN]),
    "search": ("--samples or --sizes", [_NOT_RUN]),
    "max_slowdown": ("--speed", [_NOT_RUN]),
    "on": ("--on", [_no_machine_is_asked]),
    "runtime": ("--runtime", [_no_machine_is_asked]),
    "max_module_size": ("--max-module-size", [_skips("iree-compile")]),
    "max_peak_memory": ("--max-peak-memory", [_skips("iree-compile")]),
    "tolerance": ("--tolerance", [_NOT_RUN]),
    "reference_iree": ("--reference-iree", [_NOT_RUN, _has_expected]),
    "reference_flags": ("--reference-flag", [_NOT_RUN, _has_expected]),
}


def _chosen(given: Given) -> Iterator[str]:
    for values, defaults in ((given.options, Options()), (given.options.export, Export())):
        yield from (name for name, value in vars(values).items() if value != getattr(defaults, name))
    others = {
        "inputs": given.inputs,
        "expected": given.expected,
        "parameters": given.parameters,
        **vars(given.toolchain),
    }
    yield from (name for name, value in others.items() if value)


def warn_of_idle_options(given: Given, cases: Sequence[Case], last: str) -> None:
    """Warn of each given option that has no effect on any of the cases."""
    for option, rules in (_TABLE[name] for name in _chosen(given) if name in _TABLE):
        reasons = [next(filter(None, (rule(case, last) for rule in rules)), None) for case in cases]
        if reasons and all(reasons):
            log.warning(f"Warning: {option} has no effect here: {reasons[0]}.")
