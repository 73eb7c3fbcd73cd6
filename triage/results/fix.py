"""What `triage fix` hands back, and its `fix.json`."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from triage.failures import Failure
from triage.results.resumable import Resumable, with_its_steps
from triage.samples.sample import Agreement
from triage.system.documents import Malformed, as_json, from_json, require_known_format
from triage.system.files import FORMAT, read_json, write_json
from triage.system.own_files import OwnFiles
from triage.trials.speeds import Speed, Tried

FOLDER, RECIPE = "fix", "recipe.json"


@dataclass
class FixStep:
    failure: Failure
    change: str | None
    """What got the model past it. None while that is being looked for."""
    issue: Path | None = None
    """The draft for its owner, if it is a bug to file."""
    is_needed: bool = True
    """False if the later changes avoid the failure too, so that this one was taken back."""
    is_one_of_many: bool = False
    """No failure of its own was looked for. The changes that are so marked get past `failure` together."""


@dataclass
class SinceTheBaseline:
    worse: list[str] = field(default_factory=list)
    """Each way in which it is worse to ship. Completes "It ..."."""
    needless: list[str] = field(default_factory=list)
    """The baseline's changes that it runs without."""
    failed_before: bool = False


@dataclass
class Fix(Resumable):
    name: str
    dir: Path
    """The result folder of the unchanged model. What was made here is in its subfolder `fix`."""
    runs: bool = False
    """The module was run, and agreed with the original."""
    reached: str | None = None
    """The last stage that it passes."""
    stages: dict[str, str] = field(default_factory=dict)
    """The status of each, after the changes."""
    model: Path | None = None
    """The changed model, or the user's own if only flags changed."""
    import_flags: tuple[str, ...] = ()
    compile_flags: tuple[str, ...] = ()
    module: Path | None = None
    target: str | None = None
    ran_on: str | None = None
    module_bytes: int | None = None
    weight_bytes: int | None = None
    peak_bytes: int | None = None
    check: Path | None = None
    """The script that compares the module on a device which triage did not reach."""
    script: Path | None = None
    export_lines: str | None = None
    """For a PyTorch model: what to change in its export."""
    caller: Path | None = None
    recipe: Path | None = None
    steps: list[FixStep] = field(default_factory=list)
    compared: str | None = None
    """With what, and on which inputs."""
    agreement: Agreement | None = None
    speed: Speed | None = None
    """The speed of the module that is handed over."""
    speed_before: Speed | None = None
    """With `--speed`: of the first module that ran."""
    tried: list[Tried] = field(default_factory=list)
    """With `--speed`: each change that might have made it faster."""
    speed_issue: Path | None = None
    valid_sizes: dict[str, tuple[int, int | None]] = field(default_factory=dict)
    """For each dimension that the original leaves dynamic, the least and the most that the module is for."""
    gives_up: list[str] = field(default_factory=list)
    """What the module lacks of that which its user may need. Each completes "It runs, but ..."."""
    limits: list[str] = field(default_factory=list)
    cannot_tell: str | None = None
    """Why a module that has no failure could not be compared."""
    ran_out_of_time: bool = False
    """The search ended before all remedies were tried."""
    remaining: Failure | None = None
    remaining_issue: Path | None = None
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    baseline: SinceTheBaseline | None = None

    @property
    def changes(self) -> list[str]:
        needed = [step.change for step in self.steps if step.change and step.is_needed]
        return needed + [each.change for each in self.tried if each.is_kept]

    @property
    def _state(self) -> str:
        count = len(self.changes)
        changes = f"after {count} change{'s' if count > 1 else ''}" if count else "as it is"
        if self.runs:
            return f"runs {changes}, but {' and '.join(self.gives_up)}" if self.gives_up else f"runs {changes}"
        if self.remaining and self.module:
            return f"compiles {changes}, but could not be run"
        if self.remaining:
            return f"still fails {changes}" if count else "still fails"
        return f"passes {self.reached or 'each stage that was run'} {changes}, but was not compared"

    @property
    def outcome(self) -> str:
        """What became of the model, in words that follow "The model". That the search was cut short comes first."""
        return f"ran out of time, and {self._state}" if self.ran_out_of_time else self._state

    def to_json(self) -> dict[str, Any]:
        """Its paths open from the current folder."""
        document: dict[str, Any] = as_json(self)
        return document

    def save(self) -> None:
        with OwnFiles(self.dir).writing(f"{FOLDER}/fix.json"):
            write_json(self.dir / FOLDER / "fix.json", {"format": FORMAT, **as_json(self, self.dir / FOLDER, self.dir)})


def read_fix(file: Path) -> Fix | None:
    """Read a fix.json. None if it is missing or damaged."""
    document = read_json(file)
    require_known_format(document, file)
    with suppress(Malformed):
        return from_json(with_its_steps(document), Fix, file.parent)
    return None


def load_fix(folder: Path) -> Fix | None:
    """Load the fix that is stored in a result folder, if it has one."""
    fix = read_fix(folder / FOLDER / "fix.json")
    return fix and replace(fix, dir=folder)


def forget_fix(folder: Path) -> None:
    """Remove fix.json. The other files stay, but nothing says any longer that they hold."""
    OwnFiles(folder).clear(f"{FOLDER}/fix.json")
