"""Reduce a failure past the FX importer twice: its MLIR, and its graph for a repro.py that takes the same route."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from triage import scripts
from triage.dispatches import FoundDispatch
from triage.examiner import Budget, Examiner
from triage.failures import Failure, classify_file
from triage.programs.data import Data
from triage.programs.torch_calls import Calls
from triage.reducers.confirming import make_up
from triage.reducers.pytorch.language import open_graph
from triage.reducers.reduction import Reduction
from triage.reducers.repro import OwnValueCount, Repro
from triage.scripts import Script
from triage.speed import comparing_script
from triage.system import processes
from triage.system.errors import NoAnswer
from triage.system.files import Journal, scratch_folder, write_text
from triage.system.own_files import OwnFiles
from triage.system.processes import Command, OverBudget
from triage.system.progress import activity
from triage.trials.exports import export_tools, plain_environment
from triage.trials.records import Run
from triage.trials.trial import Trial
from triage.verdicts import Match

_SECONDS_FOR_A_SCRIPT, _SECONDS_FOR_NUMBERS = 60.0, 180.0
"""Each test is an export. Where the MLIR is small already, the script is worth less time."""
_COMPARISON = """\
results = model(*inputs)
for index, result in enumerate(results if isinstance(results, tuple) else [results]):
    expected = result.detach().numpy()
    actual = np.load(f"actual.{index}.npy").astype(expected.dtype)
    scale = min(1, np.abs(np.nan_to_num(expected)).max())
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3 * scale)"""


def _to_the_end(program: Calls, run: Run, failure: Failure, limit: float | None = None) -> str:
    """The script, which goes on from the import to the command that fails."""
    lines = ["import subprocess"]
    commands: list[Sequence[str] | str] = list(scripts.building(run, "exported.mlir", "exported.vmfb"))
    if failure.stage == "inference" and not limit:
        lines += ["import numpy as np", "for index, tensor in enumerate(inputs):"]
        lines += ['    np.save(f"x{index}.npy", tensor.numpy())']
        inputs = [Data(file=Path(f"x{index}.npy")) for index in range(len(program.arguments))]
        commands += scripts.running(run, "exported.vmfb", inputs)
    lines += Script(commands).as_python()
    lines += [_COMPARISON] * (failure.is_wrong_numbers)
    lines += [comparing_script.beside_pytorch(run, limit).replace("import subprocess\n", "")] if limit else []
    return replace(program, ending="\n".join([program.ending, *lines])).script()


@dataclass
class GraphAndMlir:
    trial: Trial
    examiner: Examiner
    jobs: int
    budget: Budget
    reduce: Callable[..., Repro]
    """For a case that is MLIR."""
    held: OwnValueCount = field(default_factory=OwnValueCount)
    """What the reduced graph has of the user's values."""

    @property
    def failure(self) -> Failure:
        assert self.examiner.failure
        return self.examiner.failure

    def _of_the_mlir(self, run: Run) -> Repro:
        assert run.mlir
        case, left = self.trial.case.on_file(run.mlir, run.inputs, run.expected), self.budget.left
        time = None if left == float("inf") else max(left, 0.01)
        trial = Trial(case, self.trial.toolchain, replace(run, folder=self.trial.run.folder))
        return self.reduce(trial, self.examiner, max_time=time)

    def _of_the_graph(self, scratch: Path, ops: Sequence[str], seconds: float) -> tuple[Reduction[Calls], Run] | None:
        """Reduce the exported graph. Returns the reduction, with a run in which its best program fails."""
        if self.budget.left <= 0:
            return None
        journal = Journal(self.trial.run.folder / "reduce.journal")
        examiner = replace(self.examiner, match=Match.REDUCED, journal=journal, tests=0)
        with activity("reducing the graph") as show, suppress(NoAnswer):
            language = open_graph(self.trial, self.failure, ops)
            reduction = Reduction(
                language, self.trial, examiner, scratch, self.jobs, show, FoundDispatch(self.trial.run)
            )
            with suppress(OverBudget), examiner.within(Budget(min(seconds, self.budget.left))):
                reduction.search()
            program, self.held = make_up(reduction, reduction.best, thorough=False)
            reduction.history.append(program)
            case = reduction.write(program, scratch)
            # The repro's data files are this run's.
            with OwnFiles(self.trial.run.folder).writing("graph/**/*"):
                run = examiner.trial_in(self.trial.run.folder / "graph", case, self.trial.toolchain).run
            return (reduction, run) if examiner.judge(case, run).same else None
        return None

    def _fails_alike(self, script: str, run: Run, scratch: Path) -> bool:
        """Tell whether a script shows the failure under plain Python, with the public commands."""
        (folder := scratch / "plain").mkdir()
        write_text(folder / "repro.py", script)
        tools = filter(None, [self.trial.toolchain.torch_mlir, self.trial.toolchain.iree])
        path = os.pathsep.join([*(str(place) for each in tools for place in each.public_dirs), os.environ["PATH"]])
        env = plain_environment(self.trial.case, self.trial.toolchain) | {"PATH": path}
        command = Command((export_tools(self.trial.case, self.trial.toolchain).python, "repro.py"), folder, env)
        if processes.run(command, log := folder / "log", self.trial.limits).ok or not run.failure:
            return False
        if self.failure.is_wrong_numbers:
            return "Not equal to tolerance" in log.read_text("utf-8", "replace")
        return any(seen.kind == run.failure.kind for seen in classify_file(log, run.failure.stage))

    def _with_the_script(self, repro: Repro, reduction: Reduction[Calls], run: Run, scratch: Path) -> Repro:
        repro = replace(repro, details=reduction.language.details(reduction.best) | repro.details)
        script = _to_the_end(reduction.best, run, self.failure)
        # A script is only a second form, so it is left out before it shows anything of the user's.
        if self.held or self.failure.is_timeout or not self._fails_alike(script, run, scratch):
            return repro
        with OwnFiles(self.trial.run.folder).writing("repro/repro.py"):
            write_text(path := self.trial.run.folder / "repro/repro.py", script)
        return replace(repro, forms=(*repro.forms, path))

    def _slow_script(self, scratch: Path) -> Repro:
        """Reduce a slow model to a script.

        Only PyTorch can be its reference, so the script is the repro, and the MLIR a second form.
        """
        found = self._of_the_graph(scratch, (), _SECONDS_FOR_A_SCRIPT)
        script = found and _to_the_end(found[0].best, found[1], self.failure, self.trial.case.options.max_slowdown)
        if not (found and script and self._fails_alike(script, found[1], scratch)):
            raise NoAnswer("No repro: no part of the graph was slow enough when it was timed again.")
        (reduction, run), folder = found, self.trial.run.folder / "repro"
        language, best = reduction.language, reduction.best
        assert run.mlir and run.failure
        with OwnFiles(self.trial.run.folder).writing("repro/repro.py", "repro/repro.mlir"):
            case = reduction.write(best, folder)
            write_text(case.path, script)
            mlir = Path(shutil.copyfile(run.mlir, folder / "repro.mlir"))
        sizes = (len(best.calls), len(script)), (len(language.start.calls), language.original_size().bytes)
        repro = Repro(case.path, *sizes[0], case, run, run.failure, *sizes[1], tuple(language.ops(best)))
        return replace(
            repro, tests=reduction.examiner.tests, held=self.held, forms=(mlir,), details=language.details(best)
        )

    def repro(self) -> Repro:
        """Reduce both the MLIR and the graph.

        Wrong numbers start with the graph, for whose parts PyTorch is the reference. All else is faster as MLIR.
        """
        with scratch_folder() as scratch:
            if self.failure.is_slow:
                return self._slow_script(scratch)
            if not self.failure.is_wrong_numbers:
                repro = self._of_the_mlir(self.trial.run)
                found = self._of_the_graph(scratch, repro.op_names, _SECONDS_FOR_A_SCRIPT)
            elif found := self._of_the_graph(scratch, (), _SECONDS_FOR_NUMBERS):
                (reduction, run), ops = found, found[0].language.ops
                run.inputs = tuple(replace(data, made_up=not self.held) for data in run.inputs)
                repro = self._of_the_mlir(run)
                repro = replace(
                    repro,
                    failure=replace(repro.failure, op=reduction.culprit or repro.failure.op),
                    original_ops=len(ops(reduction.language.start)),
                    original_bytes=self.trial.run.mlir.stat().st_size if self.trial.run.mlir else 0,
                )
            else:
                repro = self._of_the_mlir(self.trial.run)
            return self._with_the_script(repro, *found, scratch) if found else repro
