"""A fix as data: the options, the tools and the rewrites that made it. It holds no weights and no paths."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from triage.case import Case, Export, Options
from triage.failures import Failure
from triage.programs.mlir.step_functions import StepFunctions
from triage.remedies.bench import Attempt
from triage.remedies.remedy import Remedy
from triage.samples.compare import is_a_threshold
from triage.samples.ranges import SizeRange, sizes_in
from triage.scripts import released
from triage.toolchains import cpus, targets

FLAGS = ("import_flags", "compile_flags", "run_flags")
_A_PATH = re.compile(r"=\S*[/\\]\S*")
_SHOWN_VERSIONS = ("iree", "torch-mlir", "torch", "transformers", "onnx", "onnxscript")


@dataclass(frozen=True)
class RecipeStep:
    """One change. What it does to the options and the tools is in the recipe's own."""

    change: str
    stage: str | None = None
    kind: str = "slow"
    op: str | None = None
    """These three are of the failure that it gets past."""
    rewrites: tuple[tuple[str, dict[str, Any]], ...] = ()
    sizes: tuple[SizeRange, ...] = ()
    limit: str | None = None
    gives_up: str | None = None
    is_lossy: bool = False
    release_of: str | None = None
    """The project, if the change is another release."""


@dataclass(frozen=True)
class Recipe:
    backend: str | None = "llvm-cpu"
    target: str | None = None
    import_flags: tuple[str, ...] = ()
    compile_flags: tuple[str, ...] = ()
    run_flags: tuple[str, ...] = ()
    flags_with_files: tuple[str, ...] = ()
    """The names of flags that were left out, since their values are paths."""
    export: Export | None = None
    onnx_opset: int | None = None
    function: str | None = None
    functions: StepFunctions | None = None
    input_shapes: tuple[tuple[int, ...], ...] = ()
    sizes: tuple[SizeRange, ...] = ()
    """Those that the user stated."""
    fixed_sizes: tuple[SizeRange, ...] = ()
    """The dimensions that a rewrite has fixed."""
    steps: tuple[RecipeStep, ...] = ()
    releases: dict[str, str] = field(default_factory=dict)
    """By project, the tools that applying it takes."""
    versions: dict[str, str] = field(default_factory=dict)
    """What it was made with."""

    @property
    def static_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The shapes at which a step fixes the inputs, if one does."""
        found = (arguments for step in self.steps for name, arguments in step.rewrites if name == "static_shapes")
        return next((tuple(map(tuple, arguments["shapes"])) for arguments in found), ())

    @property
    def options(self) -> Options:
        """Those that are at their defaults where the recipe has no say."""
        same = ("backend", "target", "onnx_opset", "function", "functions", "input_shapes", *FLAGS)
        return Options(export=self.export or Export(), **{name: getattr(self, name) for name in same})


def _without_paths(text: str) -> str:
    return _A_PATH.sub("=FILE", text)


def _step_of(change: Remedy, case: Case, failure: Failure | None) -> RecipeStep:
    # The files of the samples are made again for each model.
    rewrites = ((name, {k: v for k, v in arguments.items() if k != "samples"}) for name, arguments in change.rewrites)
    step = RecipeStep(
        _without_paths(change.text),
        rewrites=tuple(rewrites),
        sizes=change.edit(case.with_sizes(())).options.search.sizes,
        limit=change.limit,
        gives_up=change.gives_up,
        is_lossy=change.is_lossy,
        release_of=change.release.project if change.release else None,
    )
    return replace(step, stage=failure.stage, kind=failure.kind, op=failure.op) if failure else step


def _with_the_target_by_name(options: Options, attempt: Attempt) -> Options:
    """Spell the CPU in flags, where it was that of whichever machine the module ran on."""
    is_open = options.target == cpus.HOST or (options.is_over_ssh and options.target is None)
    if not (is_open or any(flag.endswith(f"={cpus.HOST}") for flag in options.compile_flags)):
        return options
    others = (flag for flag in options.compile_flags if not targets.describes_the_target(flag))
    named = filter(targets.describes_the_target, attempt.run.compile_flags)
    return replace(options, target=None, compile_flags=(*others, *named))


def _releases(attempt: Attempt) -> Iterator[tuple[str, str]]:
    """Yield the compilers' releases. torch is a download of gigabytes, so it counts only if one was named."""
    versions, spec = released(attempt.run.versions), attempt.toolchain.spec
    for project in ("iree", "torch-mlir", "torch"):
        if project in versions and (project == "iree" or spec.source(project)):
            yield project, versions[project]


def _fixed_sizes(attempt: Attempt) -> Iterator[SizeRange]:
    if (compared := attempt.compared) and any(each.fixes_sizes and each.rewrites for each in attempt.changes):
        sizes = sizes_in(compared.names, compared.samples[0].shapes)
        yield from (SizeRange(name, size, size) for name, size in sizes.items())


def recipe_of(attempt: Attempt, original: Case, changed: Case, failures: Mapping[str, Failure]) -> Recipe:
    """Write down how an attempt was made. `failures` has, by a change's text, the one that it gets past."""
    options = _with_the_target_by_name(changed.options, attempt)
    flags: dict[str, Sequence[str]] = {name: getattr(options, name) for name in FLAGS}
    plain: dict[str, Any] = {
        name: tuple(flag for flag in each if not (_A_PATH.search(flag) or is_a_threshold(flag)))
        for name, each in flags.items()
    }
    versions = released(attempt.run.versions)
    return Recipe(
        backend=options.backend,
        target=options.target,
        flags_with_files=tuple(
            flag.partition("=")[0] for each in flags.values() for flag in each if _A_PATH.search(flag)
        ),
        export=replace(options.export, random_weights=False, trust_remote_code=False) if changed.is_pytorch else None,
        onnx_opset=options.onnx_opset,
        function=options.function or (attempt.run.function if options.functions else None),
        functions=options.functions,
        input_shapes=options.input_shapes,
        sizes=original.options.search.sizes,
        fixed_sizes=tuple(_fixed_sizes(attempt)),
        steps=tuple(_step_of(each, original, failures.get(each.text)) for each in attempt.changes if each.text),
        releases=dict(_releases(attempt)),
        versions={name: versions[name] for name in _SHOWN_VERSIONS if name in versions},
        **plain,
    )
