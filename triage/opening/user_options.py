"""What the user said about a case, beside naming it. What no comparison could be made with is refused."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from triage.case import Case, Export, Options
from triage.opening.trust import risk_of_case
from triage.programs import tensors
from triage.samples.compare import Tolerance
from triage.samples.sample import IGNORED
from triage.system.errors import BadInput
from triage.system.files import shown
from triage.system.processes.ssh import SshAddress
from triage.toolchains import ToolchainSpec
from triage.toolchains.runtimes import own_build
from triage.toolchains.targets import backend_of_target, names_a_target
from triage.trials.mlir_as_given import as_the_file_says
from triage.trials.own_command import with_absolute_paths, with_command
from triage.trials.parameters import archive_from, out_of_the_run_flags


def _require_numbers(options: Options) -> None:
    """Refuse a limit that is NaN. Nothing is above or below it, so it would let everything pass."""
    if not all(0 <= each < math.inf for each in options.tolerance or ()):
        raise BadInput("--tolerance takes two finite numbers that are not negative.")
    if not options.timeout > 0:
        raise BadInput("--timeout takes a number of seconds above 0.")
    if options.max_slowdown is not None and not 0 < options.max_slowdown < math.inf:
        raise BadInput("--max-slowdown takes a finite number above 0.")
    if any(budget is not None and budget < 1 for budget in (options.max_module_size, options.max_peak_memory)):
        raise BadInput("--max-module-size and --max-peak-memory take a size above 0.")
    for each in options.search.sizes:
        if each.low < 1 or not each.holds(each.low):
            raise BadInput(f"--sizes {each.name}: LOW must be at least 1, and not above HIGH.")
    Tolerance.of(options.tolerance, options.run_flags)


def require_usable(case: Case) -> None:
    """Raise BadInput if a case's options or data could not be compared.

    A stored case may name files that are gone, which matters only once it is run.
    """
    _require_numbers(case.options)
    if case.options.is_over_ssh:
        SshAddress.parse(case.options.on or "")
    for items, is_compared in ((case.inputs, False), (case.expected, True)):
        for data in items:
            if data.text != IGNORED and (data.file is None or data.file.exists()):
                tensors.require_readable(data, is_compared)


def _for_this_machine(case: Case) -> Case:
    """Compile a timed case for this machine, so that what is timed is not triage's own choice of a generic CPU."""
    options = case.options
    is_open = not (options.target or names_a_target(options.compile_flags))
    return case.with_options(target="host") if options.is_for_a_cpu and is_open else case


@dataclass(frozen=True)
class Given:
    """What the user said about a case, beside naming it."""

    toolchain: ToolchainSpec = field(default_factory=ToolchainSpec)
    options: Options = field(default_factory=Options)
    """The options that are not at their defaults replace a stored case's own."""
    inputs: Sequence[str] = ()
    expected: Sequence[str] = ()
    command: Sequence[str] = ()
    match: str | None = None
    test: Path | None = None
    trust: bool = False
    explicit: Collection[str] = ()
    """The names of options that replace a stored case's own even at their defaults."""
    parameters: Sequence[str] = ()
    """Each is `[SCOPE=]FILE`."""

    def _chosen(self, given: Options | Export) -> dict[str, Any]:
        defaults = vars(type(given)())
        return {name: value for name, value in vars(given).items() if value != defaults[name] or name in self.explicit}

    def applied_to(self, case: Case) -> Case:
        if (self.command or self.test) and (case.is_pytorch or case.model.path is None):
            raise BadInput("A command or --test needs an ONNX or MLIR file. A PyTorch script is run as it is.")
        chosen = self._chosen(self.options)
        for name in ("compile_flags", "run_flags", "reference_flags", "import_flags"):
            if chosen.get(name):
                chosen[name] = with_absolute_paths(chosen[name])
        chosen["export"] = replace(case.options.export, **self._chosen(self.options.export))
        if case.is_onnx and self.options.export.opset:
            chosen["onnx_opset"] = self.options.export.opset
        if runtime := self.options.runtime:
            chosen["runtime"] = runtime.expanduser().absolute()
            own_build(chosen["runtime"])
        if module := self.options.module:
            chosen["module"] = module.expanduser().absolute()
        if self.parameters:
            chosen["parameters"] = tuple(map(archive_from, self.parameters))
        if self.options.target and "backend" not in chosen and case.options.backend == Options().backend:
            chosen["backend"] = backend_of_target(self.options.target)
        inputs, expected = tensors.parsed(self.inputs), tensors.parsed(self.expected)
        case = replace(case.with_options(**chosen), inputs=inputs or case.inputs, expected=expected or case.expected)
        case = out_of_the_run_flags(with_command(case, self.command, self.match, self.test))
        require_usable(case)
        return self._as_the_file_says(_for_this_machine(case) if self.options.max_slowdown else case)

    def _as_the_file_says(self, case: Case) -> Case:
        """Run a reproducer or a dump as it says itself, if that is safe.

        A reproducer or a dump may be a stranger's, and so may the passes that it names.
        """
        said = as_the_file_says(case)
        is_its_own = said.test != case.test and not case.has_own_command
        if is_its_own and not self.trust and (risk := risk_of_case(replace(said, options=Options()))):
            raise BadInput(f"{shown(case.path)} would run {risk}. Read it, then pass --trust.")
        return said
