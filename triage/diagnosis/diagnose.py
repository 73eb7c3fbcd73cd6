"""The order of the experiments."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from triage.diagnosis import blockers, owner, passes, workarounds
from triage.diagnosis.findings import Diagnosis
from triage.diagnosis.lab import Lab, OverBudget
from triage.diagnosis.origin import origin_of
from triage.errors import NoAnswer
from triage.pipeline import Case, Run
from triage.programs import onnx_files, onnx_graphs
from triage.progress import activity
from triage.toolchains import Toolchain

_COMPILERS = ("torch-mlir", "iree-compile")
_NO_OP_TO_BLAME = (
    "environment",
    "bad-flag",
    "parse-error",
    "invalid-model",
    "version-mismatch",
    "model-error",
    "out-of-memory",
)
_CODEGEN_PHASES = ("executable-configurations", "executable-targets", "hal")


class Diagnoser:
    """`find_culprits` needs the whole model. `explain` is far quicker on a repro, so reduction goes between."""

    def __init__(self, case: Case, toolchain: Toolchain, run: Run, seconds: float) -> None:
        assert run.failure
        self.case, self.run, self.failure = case, run, run.failure
        self.lab, self.found = Lab(toolchain, seconds), Diagnosis()

    @contextmanager
    def _experiment(self, name: str, share: float = 1.0) -> Iterator[None]:
        """One experiment, which may use `share` of the time that is left."""
        reserve = max(self.lab.left, 0) * (1 - share)
        self.lab.left -= reserve
        try:
            with activity(f"diagnosing: {name}"):
                yield
        except OverBudget:
            self.found.unfinished.append(name)
        except NoAnswer:
            pass
        finally:
            self.lab.left = max(self.lab.left, 0) + reserve

    def find_culprits(self) -> None:
        """Check the model itself, and find every op that fails alone. One of them may be the silent culprit."""
        if self.case.has_own_command or self.lab.left <= 0:
            return
        with self._experiment("the model's validity"):
            self.failure = owner.check_model(self.case, self.run, self.failure, self.lab)
        failure = self.failure
        exported = failure.stage != "model-run"
        if failure.op is None and failure.kind not in _NO_OP_TO_BLAME and exported and self.run.onnx:
            ops = {onnx_graphs.op_name(node) for node in onnx_files.load(self.run.onnx).graph.node} - {"onnx.Constant"}
            self.failure = failure = replace(failure, op=ops.pop() if len(ops) == 1 else None)
        if failure.kind in (*_NO_OP_TO_BLAME, "timeout") or failure.stage not in ("model-run", *_COMPILERS):
            return
        search = blockers.in_pytorch if failure.stage == "model-run" else blockers.in_mlir
        alone: list[blockers.Blocker] = []
        with self._experiment("all blockers", share=0.5):
            alone.extend(search(self.case, self.run, self.lab))
        culprit = next((blocker for blocker in alone if failure.is_repeated_by(blocker.failure)), None)
        op = failure.op or (culprit.op if culprit else None)
        self.failure = replace(
            failure, op=op, blockers=tuple(dict.fromkeys(filter(None, [op, *(b.op for b in alone)])))
        )
        if culprit:
            self.found.module, self.found.source = culprit.module or None, culprit.source

    def _find_origin(self) -> None:
        failure, run = self.failure, self.run
        if run.onnx and failure.op and failure.stage != "model-run" and failure.kind != "invalid-model":
            node = onnx_graphs.failing_node(onnx_files.load(run.onnx).graph, failure.op, run.mlir, failure.line)
            if node is not None:
                self.found.module, self.found.source = origin_of(node)

    def explain(self, repro: tuple[Case, Run] | None, last: str, try_workarounds: bool = True) -> None:
        """Find the pass, the owner and ways around. `last` is the stage that the user wanted to reach."""
        failure, lab, found = self.failure, self.lab, self.found
        if self.case.has_own_command or lab.left <= 0 or failure.kind in _NO_OP_TO_BLAME or failure.owner_verified:
            return
        case, run = repro or (self.case, self.run)
        seen = run.failure or failure
        self._find_origin()
        if failure.stage in _COMPILERS:
            with self._experiment("the failing pass", share=0.5):
                if failure.stage == "iree-compile":
                    passes.find_phase(case, run, seen, lab, found)
                passes.find_pass(case, run, seen, lab, found, self.run.folder)
                if found.phase in _CODEGEN_PHASES:
                    passes.find_dispatch(case, run, seen, lab, found, self.run.folder)
            self.failure = owner.from_the_pass(run, failure, found)
            if self.failure.owner == "torch-mlir":
                with self._experiment("torch-mlir alone", share=0.5):
                    owner.in_torch_mlir_alone(case, run, seen, lab, found)
        elif failure.kind == "numerics":
            with self._experiment("the owner", share=0.5):
                self.failure = owner.from_another_backend(case, run, failure, lab)
        elif failure.stage == "model-run" and repro and failure.owner != "user":
            self.failure = owner.blame(failure, failure.owner, "a script of plain torch calls fails the same way")
        elif failure.owner == "unknown" and failure.stage == "inference":
            self.failure = owner.blame(failure, "iree", "it happens in IREE's runtime", verified=False)
        if try_workarounds and failure.kind not in ("bad-input", "timeout"):
            with self._experiment("workarounds"):
                small = repro[0] if repro else None
                if failure.stage == "model-run":
                    workarounds.for_export(self.case, small, failure, lab, found.workarounds)
                else:
                    workarounds.for_compiler(self.case, self.run, small, last, lab, found.workarounds)
