"""`triage fix`: search for changes with which the model runs, hand it over, and then draft an issue for each bug."""

from dataclasses import replace
from pathlib import Path

from triage.case import Case
from triage.commands.fix_issues import Drafted, Drafts
from triage.commands.fixing import Fixing, Like, task_of_a_fix
from triage.commands.run import run_in, task_of
from triage.commands.settings import Settings
from triage.handover.fix_files import remove_what_is_not_shipped
from triage.opening.cases import OpenedCase, is_at_hand
from triage.opening.option_warnings import warn_of_idle_options
from triage.opening.recipes import open_recipe, with_its_options, with_its_tools
from triage.pipeline import identity
from triage.pipeline.stages.onnx_import import shortcuts_for
from triage.results.fix import Fix, forget_fix, load_fix
from triage.results.folders import folder_for
from triage.results.result import Result, was_made_here
from triage.rewrites.apply import prepare_to_rewrite
from triage.system.errors import BadInput
from triage.system.files import scratch_folder, shown
from triage.system.progress import announce
from triage.toolchains import Toolchain


def finished_fix(result: Result, settings: Settings) -> Fix | None:
    """The earlier fix, if it runs and still holds. One that fails is tried again: a release may have come since."""
    earlier = load_fix(result.dir) if (result.dir / "fix.journal").exists() else None
    if not (earlier and earlier.runs and earlier.is_done("search", task_of_a_fix(result, earlier))):
        return None
    has_issues = earlier.is_done("issues") and all(step.issue.exists() for step in earlier.steps if step.issue)
    has_issues = has_issues and (earlier.speed_issue is None or earlier.speed_issue.exists())
    return earlier if has_issues or not settings.reduce else None


def fix_after(
    result: Result, toolchain: Toolchain, settings: Settings, drafted: Drafted, like: Like | None = None
) -> Fix:
    """Fix a model, given a run of it unchanged whose folder is held."""
    if not like and (found := finished_fix(result, settings)):
        remove_what_is_not_shipped(found, settings.keep_artifacts)
        announce(found)
        return found
    # A folder from elsewhere and `--fresh` lose their journal, and so their earlier fix is not believed either.
    (result.dir / "fix.journal").touch()
    earlier = load_fix(result.dir)
    forget_fix(result.dir)
    if result.run.onnx and (result.failure or (like and any(step.rewrites for step in like.recipe.steps))):
        prepare_to_rewrite()
    with scratch_folder() as scratch:
        fixing = Fixing(result, toolchain, settings, scratch, earlier, like)
        outcome = fixing.search()
        if settings.reduce and fixing.fix.is_done("search", task_of_a_fix(result, fixing.fix)):
            Drafts(fixing.fix, result, settings, drafted).write(outcome)
    if fixing.fix.module:
        remove_what_is_not_shipped(fixing.fix, settings.keep_artifacts)
    return fixing.fix


def _still_holds(earlier: Result | None, case: Case, toolchain: Toolchain, settings: Settings) -> Fix | None:
    """Return the folder's fix if it can be reused. The unchanged model's files are gone, and need not be made again."""
    if settings.fresh or not (earlier and was_made_here(earlier) and identity.unchanged(earlier.run.read)):
        return None
    return finished_fix(earlier, settings) if earlier.is_done("stages", task_of(case, toolchain, settings)) else None


def _with_a_recipe(opened: OpenedCase, path: Path) -> tuple[Like, Case, Toolchain]:
    recipe = open_recipe(path, opened.given.trust)
    # A change of release is none where the user has named another.
    steps = (step for step in recipe.steps if not (step.release_of and opened.toolchain.source(step.release_of)))
    like = Like(replace(recipe, steps=tuple(steps)), opened.case)
    return like, with_its_options(recipe, opened.case), Toolchain(with_its_tools(recipe, opened.toolchain))


def fix_model(opened: OpenedCase, settings: Settings, recipe: Path | None = None) -> Fix:
    case, toolchain = opened.case, Toolchain(opened.toolchain)
    if case.options.module:
        raise BadInput("`triage fix` builds its own module. To judge one that is built, use `triage run --module`.")
    if not is_at_hand(case):
        raise BadInput(f"{shown(case.path)} is gone.")
    if case.test:
        raise BadInput("This failure is defined by your own command or test. Give `triage fix` the model itself.")
    warn_of_idle_options(opened.given, [case], settings.last)
    out, own = (opened.result.dir.parent, opened.result.dir) if opened.result else (settings.out, None)
    like, case, toolchain = _with_a_recipe(opened, recipe) if recipe else (None, case, toolchain)
    with folder_for(case, out, own) as (folder, earlier):
        if not like and (found := _still_holds(earlier, case, toolchain, settings)):
            announce(found)
            return found
        first = replace(settings, last="model-run") if like else settings
        result = run_in(folder, earlier, case, toolchain, first, shortcuts_for(case, toolchain))
        return fix_after(result, toolchain, settings, {}, like)
