"""Many results, as a few causes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from triage.diagnosis.inquiry import Diagnosis
from triage.failures.cause import Cause, cause_of, may_be_one
from triage.programs.model import origin_of
from triage.results.advice import Answer
from triage.results.fix import Fix, load_fix
from triage.results.result import RESULT_FILE, Result, load_result
from triage.system.documents import as_json
from triage.system.files import FORMAT, human_size
from triage.trials.speeds import Speed, spelt_ratio, spelt_time

_MOST_FIXES = 8
CANNOT_TELL = "cannot tell"
"""In place of a cause, for a model that has no failure and was not compared."""


def _size_of(path: Path | None) -> int | None:
    return path.stat().st_size if path and path.exists() else None


@dataclass(frozen=True)
class Row:
    """What a suite keeps of one result. The rest stays on disk."""

    name: str
    folder: Path
    cause: str | None
    size: int
    """The program's size in bytes."""
    json: dict[str, Any]
    origin: str = ""
    settings: Sequence[str] = ()
    """The values of environment variables that its failure shows."""
    reason: tuple[str, str | None] | None = None
    """As in its `Cause`."""
    fix: Fix | None = None
    """In a suite of `triage fix`, where the rest describes the model after its changes."""
    speed: Speed | None = None
    answer: Answer | None = None
    """In an inbox of bug reports."""

    @classmethod
    def of(cls, result: Result) -> "Row":
        failure, run = result.failure, result.run
        program = next((path for path in (run.onnx, run.mlir, result.case.model.path) if path and path.exists()), None)
        text, _, reason = cause_of(failure, result.name) if failure else (None, None, None)
        size = program.stat().st_size if program else 1 << 60
        origin = origin_of(result.case.model)
        return cls(result.name, result.dir, text, size, result.to_json(), origin, run.settings, reason, speed=run.speed)

    @classmethod
    def after_fix(cls, result: Result) -> "Row":
        stored = load_fix(result.dir) if not result.could_not_run else None
        fix = stored or Fix(result.name, result.dir, remaining=result.failure, notes=result.notes)
        if fix.changes:
            result = replace(result, repro=None, report=None, bisection=None, diagnosis=Diagnosis())
        row, now = cls.of(replace(result, failure=fix.remaining)), fix.to_json()
        changed = {name: now[name] for name in ("stages", "agreement", "versions") if fix.changes}
        changed |= {"cannot_tell": fix.cannot_tell, "speed": now["speed"], "module_bytes": _size_of(fix.module)}
        return replace(row, json=row.json | changed, fix=fix, speed=fix.speed)

    @property
    def speed_cells(self) -> list[str]:
        """Its name, time and ratio, the op that takes the most, the module's size and the compile time."""
        assert self.speed
        most = next((f"{op} {share:.0%}" for op, share in self.speed.shares.items()), "-")
        ratio, size = self.speed.ratio, self.json["module_bytes"]
        compiled = f"{self.json['seconds']['iree-compile']:.1f} s" if not (self.fix and self.fix.changes) else "-"
        return [
            self.name,
            spelt_time(self.speed.seconds),
            spelt_ratio(ratio) if ratio else "-",
            most,
            human_size(size) if size else "-",
            compiled,
        ]

    @property
    def cannot_tell(self) -> str | None:
        """Why it was not compared, if that is all that keeps it from passing."""
        return None if self.cause else self.json.get("cannot_tell")

    @property
    def verdict(self) -> str | None:
        """Its cause, or CANNOT_TELL. None if it has passed."""
        return CANNOT_TELL if self.cannot_tell else self.cause

    @property
    def outcome(self) -> str:
        return self.fix.outcome if self.fix else self.verdict or "passed"

    @property
    def worse(self) -> list[str]:
        """The ways in which its fix is worse than the baseline's."""
        return self.fix.baseline.worse if self.fix and self.fix.baseline else []

    @property
    def failure(self) -> dict[str, Any]:
        return self.json["failure"] or {}

    @property
    def owner(self) -> str:
        """The owner as people are shown it."""
        certain = self.failure["owner_verified"] or self.failure["owner"] == "unknown"
        return f"{self.failure['owner']}{'' if certain else ' (a guess)'}"

    @property
    def needs(self) -> frozenset[str]:
        """The fixes that stand between this model and its failing stage's end, as far as known."""
        return frozenset([self.failure["op"] or self.cause or "", *self.failure["blockers"]])


def _with_crash_sites_joined(rows: list[Row]) -> list[Row]:
    """A crash that moves from run to run shows each model some of its sites. Those that share one are one cause."""
    joined: dict[str, set[str]] = {}
    for row in rows:
        if row.failure.get("kind") == "crash" and (others := row.failure["details"].get("other_signatures")):
            sites = {row.failure["signature"], *others}
            sites = sites.union(*(joined.get(site, ()) for site in sites))
            joined |= dict.fromkeys(sites, sites)
    return [replace(row, cause=min(joined[row.cause])) if row.cause and row.cause in joined else row for row in rows]


def setting_of(rows: Sequence[Row]) -> str:
    """The versions, the targets and the days of some results, in one line."""

    def listed(values: Iterable[str | None], prefix: str = "") -> str:
        found = sorted(set(filter(None, values)))
        return prefix + " or ".join(found[:4]) + " or others" * (len(found) > 4) if found else ""

    names = {"iree": "IREE ", "torch-mlir": "torch-mlir ", "torch": "torch "}
    parts = [listed((row.json["versions"].get(name) for row in rows), prefix) for name, prefix in names.items()]
    days = sorted({row.json["date"] for row in rows} - {None})
    parts += [listed(row.json["target"] for row in rows), " to ".join(dict.fromkeys([*days[:1], *days[-1:]]))]
    return "; ".join(filter(None, parts)) or "not recorded"


@dataclass(frozen=True)
class Group:
    signature: str
    members: list[Row]
    """The smallest first."""

    @property
    def example(self) -> Row:
        reduced = [row for row in self.members if row.json["repro"]]
        return min(reduced, key=lambda row: row.json["repro"]["bytes"]) if reduced else self.members[0]

    @property
    def ops(self) -> list[str]:
        return sorted({row.failure["op"] for row in self.members if row.failure["op"]})

    @property
    def title(self) -> str:
        """The signature, or where that hides the cause, the ops and their reason."""
        first = self.members[0]
        if not first.reason:
            return self.signature
        ops = ", ".join(self.ops) if len(self.ops) <= 3 else f"{self.ops[0]} and {len(self.ops) - 1} like it"
        kind, subject = first.reason
        return f"{ops}: {kind} {subject}" if subject else f"{ops}: {kind}"

    def to_json(self) -> dict[str, Any]:
        example = self.example
        known = {name: example.failure[name] for name in ("kind", "op", "owner", "owner_verified", "message", "reason")}
        members = sorted(row.name for row in self.members)
        return {
            "signature": self.signature,
            "title": self.title,
            "ops": self.ops,
            "members": members,
            "repro": example.json["repro"],
            "example": example.name,
            **known,
        }


@dataclass
class Suite:
    rows: list[Row]
    expected: Mapping[str, bool] = field(default_factory=dict)
    """The models on the list of expected failures, and whether each failed as the list says."""
    baseline: Mapping[str, str | None] | None = None
    """An earlier run's causes, by model."""
    skipped: Sequence[str] = ()
    files: dict[str, Path] = field(default_factory=dict)
    baseline_reasons: Mapping[str, object] = field(default_factory=dict)
    baseline_speeds: Mapping[str, Speed | None] = field(default_factory=dict)
    baseline_setting: str | None = None
    shard: tuple[int, int] | None = None
    missing_shards: Sequence[str] = ()
    """The shards that a merge lacks, each as I/N."""

    def __post_init__(self) -> None:
        self.rows = _with_crash_sites_joined(self.rows)

    def result(self, name: str) -> Result:
        """One model's whole result."""
        found = load_result(next(row.folder for row in self.rows if row.name == name))
        assert found
        return found

    @property
    def failing(self) -> list[Row]:
        return [row for row in self.rows if row.cause]

    @property
    def uncompared(self) -> list[Row]:
        return [row for row in self.rows if row.cannot_tell]

    @property
    def count(self) -> str:
        """How many models have not passed, as the first line of each report says it."""
        count = f"{len(self.failing)} of {len(self.rows)} models fail"
        return f"cannot tell for {len(self.uncompared)} and {count}" if self.uncompared else count

    @property
    def groups(self) -> list[Group]:
        """The cause that blocks the most models first."""
        members = defaultdict(list)
        for row in sorted(self.failing, key=lambda row: (row.size, row.name)):
            members[Cause(row.cause or "", row.failure["op"], row.reason).key].append(row)
        groups = (Group(rows[0].cause or "", rows) for rows in members.values())
        return sorted(groups, key=lambda group: (-len(group.members), group.signature, group.title))

    def _fails_differently(self, row: Row) -> bool:
        """A baseline that has no reasons is compared by signature alone."""
        before, reason = (self.baseline or {}).get(row.name), self.baseline_reasons.get(row.name)
        if before in (None, CANNOT_TELL):
            return False
        assert before
        return not may_be_one(before, row.cause or "", row.name) or bool(reason and row.reason and reason != row.reason)

    def answers(self, most: int | None = None) -> list[list[str]]:
        """An inbox's table, with at most so many characters of what was seen."""
        return [[row.name, *row.answer.cells, row.answer.seen[:most]] for row in self.rows if row.answer]

    @property
    def settings(self) -> list[str]:
        """A line for this run, and one for the baseline."""
        before = [f"Baseline: {self.baseline_setting}"] if self.baseline_setting else []
        missing = [f"Missing shards: {', '.join(self.missing_shards)}"] if self.missing_shards else []
        return [f"This run: {setting_of(self.rows)}", *before, *missing]

    @property
    def slower(self) -> dict[str, str]:
        """For each model that is slower than in the baseline, how much."""
        pairs = ((row.name, row.speed, self.baseline_speeds.get(row.name)) for row in self.rows)
        return {name: text for name, now, was in pairs if now and was and (text := now.slower_than(was))}

    @property
    def changes(self) -> dict[str, list[str]]:
        """The models that have changed against the baseline.

        A failing model that the baseline did not have is newly failing.
        """
        before = self.baseline or {}

        def is_new(row: Row) -> bool:
            """What keeps a model from being compared may hide a failure, so it counts as one of its own."""
            return not before.get(row.name) or (before[row.name] == CANNOT_TELL) != (row.verdict == CANNOT_TELL)

        changes = {
            "newly_failing": [row.name for row in self.rows if row.verdict and is_new(row)],
            "fixed": [row.name for row in self.rows if not row.verdict and before.get(row.name)],
            "failing_differently": [row.name for row in self.failing if self._fails_differently(row)],
            "gone": sorted(set(before) - {row.name for row in self.rows} - set(self.skipped)) if not self.shard else [],
        }
        if any(row.fix for row in self.rows):
            return changes | {"worse": [row.name for row in self.rows if row.worse]}
        return changes | ({"slower": list(self.slower)} if any(row.speed for row in self.rows) else {})

    @property
    def unexpected_passes(self) -> list[str]:
        return [row.name for row in self.rows if not row.verdict and row.name in self.expected]

    def passed(self, only_new: bool = False) -> bool:
        """Whether nothing failed that was not expected, or with `only_new`, that the baseline did not have."""
        names = self.changes["newly_failing"] if only_new else [row.name for row in self.rows if row.verdict]
        return all(self.expected.get(name) for name in names)

    def best_fixes(self) -> list[dict[str, Any]]:
        """The fixes that take the most models past their failure for each fix made, chosen greedily."""
        waiting: dict[frozenset[str], int] = defaultdict(int)
        for row in self.failing:
            if row.failure["owner"] != "user":
                waiting[row.needs] += 1
        steps: list[dict[str, Any]] = []
        while waiting and len(steps) < _MOST_FIXES:
            options = sorted(waiting, key=lambda needs: (-waiting[needs] / len(needs), sorted(needs)))[:50]
            best = max(options, key=lambda fixes: sum(n for needs, n in waiting.items() if needs <= fixes) / len(fixes))
            steps.append({"fix": sorted(best), "unblocks": sum(n for needs, n in waiting.items() if needs <= best)})
            rest: dict[frozenset[str], int] = defaultdict(int)
            for needs, count in waiting.items():
                if needs - best:
                    rest[needs - best] += count
            waiting = rest
        return steps

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "after_fix": any(row.fix for row in self.rows),
            "results": [
                row.json
                | {"expected_failure": bool(self.expected.get(row.name)), "fix": row.fix and row.fix.to_json()}
                | ({"answer": as_json(row.answer)} if row.answer else {})
                for row in self.rows
            ],
            "groups": [group.to_json() for group in self.groups],
            "fixes": self.best_fixes(),
            "baseline": None if self.baseline is None else self.changes,
            "setting": setting_of(self.rows),
            "baseline_setting": self.baseline_setting,
            "shard": self.shard and list(self.shard),
            "missing_shards": list(self.missing_shards),
            "unexpected_passes": self.unexpected_passes,
            "skipped": list(self.skipped),
        }


def rows_in(folder: Path, row_of: Callable[[Result], Row] = Row.of) -> list[Row]:
    """The finished results in an output folder, or in one model's folder."""
    places = (
        [folder] if (folder / RESULT_FILE).exists() else sorted(path.parent for path in folder.glob(f"*/{RESULT_FILE}"))
    )
    return [row_of(result) for place in places if (result := load_result(place)) and result.is_done("stages")]
