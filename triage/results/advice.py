"""What the user should do about a failure, and what a maintainer can tell the author of a bug report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from triage.bisect.answer import NAMES, REPOSITORIES, Bisection
from triage.diagnosis.inquiry import Diagnosis
from triage.failures import Failure
from triage.failures.failure import NO_LOWERING, ON_DATA
from triage.stages import stage_named

_TRACKERS = REPOSITORIES | {"pytorch": "pytorch/pytorch", "onnxscript": "microsoft/onnxscript", "onnx": "onnx/onnx"}

REPLY_FILE = "reply.md"


@dataclass(frozen=True)
class Advice:
    action: str
    """file-bug, request-feature, upgrade, change-settings, fix-model or fix-environment."""
    text: str

    @property
    def is_to_file(self) -> bool:
        return self.action in ("file-bug", "request-feature")


@dataclass(frozen=True)
class Findings:
    failure: Failure
    diagnosis: Diagnosis
    bisection: Bisection | None
    is_exported: bool
    """triage made the ONNX from a PyTorch model, so its opset is a setting."""
    traced: str | None = None
    """The note on what the tracing exporter has made a constant."""


def tracker_of(failure: Failure) -> str:
    return _TRACKERS.get(failure.owner) or _TRACKERS[stage_named(failure.stage).project]


def _a_smaller_module(found: Findings) -> Iterator[Advice]:
    for way in (way for way in found.diagnosis.workarounds if found.failure.is_too_big and way.on_whole_model):
        yield Advice("change-settings", f"With `{way.text}`, it is within its budget. `triage fix` builds that module.")


def _the_users_own(found: Findings) -> Iterator[Advice]:
    failure = found.failure
    if action := failure.traits.action:
        # An export that writes an invalid model is the exporter's bug.
        if failure.owner in ("user", "unknown") or action != "fix-model":
            yield Advice(action, failure.advice or f"Mend what the error names: {failure.message[:200]}")
    elif failure.owner == "user" and (not failure.reason or failure.reason.kind in ON_DATA):
        action = "fix-model" if failure.stage == "model-run" and not failure.is_timeout else "change-settings"
        yield Advice(action, failure.advice or f"Check the inputs and expected outputs: {'; '.join(failure.evidence)}.")


def _a_setting(found: Findings) -> Iterator[Advice]:
    reason = found.failure.reason
    if reason and reason.kind == "target":
        yield Advice(
            "change-settings",
            f"Name your GPU with `--target`, since the default lacks a feature. It compiles {reason.change}.",
        )
    elif reason and reason.kind == "defaults":
        yield Advice(
            "change-settings", f"Compile {reason.change}. `triage fix --speed` tries that and more on the model."
        )
    elif reason and reason.kind == "flag":
        yield Advice("change-settings", f"Leave out `{reason.subject}`. The failure needs that flag.")


def _fixed_already(found: Findings) -> Iterator[Advice]:
    bisection = found.bisection
    if bisection and bisection.change == "fixed" and bisection.after:
        release = bisection.releases[1] if bisection.releases else bisection.after[:10]
        project = "iree" if bisection.releases and "iree" in bisection.commits else bisection.project
        yield Advice("upgrade", f"Upgrade to {NAMES[project]} {release} or later, which has the fix.")
    for way in (way for way in found.diagnosis.workarounds if way.release):
        tried = "the whole model" if way.on_whole_model else "the repro"
        but = f", though {way.but}" if way.but else ""
        yield Advice("upgrade", f"Upgrade to {way.release}, with which {tried} passes {way.through}{but}.")


def _a_regression_in_the_build(found: Findings) -> Iterator[Advice]:
    for way in (way for way in found.diagnosis.workarounds if way.regressed_from and not found.bisection):
        yield Advice(
            "file-bug",
            f"IREE {way.regressed_from} passes and your build does not. Unless your tree is older than that, it has a"
            f" regression. Bisect it before you file it: `triage bisect --good v{way.regressed_from} --build-dir DIR`.",
        )


def _another_export(found: Findings) -> Iterator[Advice]:
    failure, reason = found.failure, found.failure.reason
    ways = [way for way in found.diagnosis.workarounds if way.on_whole_model and not way.release]
    if failure.stage == "model-run" and ways:
        yield Advice("change-settings", f"Export with `{ways[0].text}`, with which the whole model exports.")
    elif found.is_exported and reason and reason.kind == "opset":
        yield Advice(
            "change-settings", f"Export at a newer opset, with `--opset`: {failure.op} compiles {reason.change}."
        )


def _a_trace(found: Findings) -> Iterator[Advice]:
    if found.traced and "agrees_with" in found.failure.details:
        yield Advice("change-settings", f"{found.traced} Use `--exporter dynamo`, or keep to such inputs.")


def _a_missing_declaration(found: Findings) -> Iterator[Advice]:
    reason = found.failure.reason
    if reason and reason.kind == "declared-shape" and found.is_exported:
        yield Advice(
            "change-settings", "The exporter has fixed a size that you made dynamic. Try the other `--exporter`."
        )
    elif reason and reason.kind == "declared-shape":
        yield Advice("fix-model", "Declare those sizes as dynamic, or give the inputs fixed sizes.")
    if reason and reason.kind == "unknown-shape":
        yield Advice(
            "fix-model",
            f"Declare the missing type and shape in the model: {found.failure.op} compiles {reason.change}.",
        )


def _to_file(found: Findings) -> Iterator[Advice]:
    failure, reason, tracker = found.failure, found.failure.reason, tracker_of(found.failure)
    doubts = "" if failure.owner_verified else " That it is theirs is a guess."
    if (target := found.diagnosis.target) and target.driver:
        doubts += " The GPU's driver may be at fault, so try another first."
    if {"the latest release", "workarounds"} & set(found.diagnosis.unfinished):
        doubts += " Try the latest release first: no time was left for that."
    if not (failure.hides_its_cause or failure.kind == "unsupported-export-op"):
        where = f": {failure.op} fails {reason.condition}" if reason and reason.condition and failure.op else ""
        yield Advice("file-bug", f"File this bug with {tracker}{where}.{doubts}")
    elif reason and reason.kind != NO_LOWERING:
        yield Advice(
            "request-feature",
            f"Ask {tracker} to support {failure.op or 'it'} {reason.condition}. Until then, use it {reason.change}."
            + doubts,
        )
    else:
        what = " ".join(filter(None, [failure.op or "this program", reason.condition if reason else None]))
        yield Advice("request-feature", f"Ask {tracker} to support {what}.{doubts}")


_RULES: tuple[Callable[[Findings], Iterator[Advice]], ...] = (
    _a_smaller_module,
    _the_users_own,
    _a_setting,
    _fixed_already,
    _a_regression_in_the_build,
    _another_export,
    _a_trace,
    _a_missing_declaration,
    _to_file,
)


def advice_on(found: Findings) -> Advice:
    """Say in one line what the user should do. The first rule that applies decides."""
    return next(advice for rule in _RULES for advice in rule(found))


@dataclass(frozen=True)
class Answer:
    """What a maintainer can tell the author of a bug report."""

    reproduces: bool | None
    """None if that could not be told."""
    seen: str
    """What happened, or why the report could not be used."""
    release: str | None = None
    """The IREE on which it was seen to reproduce, or else the one that was tried."""
    fixed_in: str | None = None
    """A later release that was seen to pass."""
    same_cause: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    """What to ask the reporter for."""
    reply: Path | None = None

    @property
    def cells(self) -> list[str]:
        verdict = {True: "yes", False: "no", None: "cannot tell"}[self.reproduces]
        if self.fixed_in:
            fixed = f"yes, in {self.fixed_in}"
        elif self.reproduces:
            fixed = "no"
        else:
            fixed = "-"
        return [verdict, self.release or "-", fixed, ", ".join(self.same_cause) or "-", "; ".join(self.ask) or "-"]


COLUMNS = ("report", "reproduces", "on", "fixed since", "same cause", "ask for", "seen")
