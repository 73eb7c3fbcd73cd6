"""Open a recipe, and give a case its options and tools. One from elsewhere is trusted no more than a report is."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from triage.case import Case, Export, Options
from triage.failures import KINDS
from triage.handover.recipe import FLAGS, Recipe
from triage.opening.trust import risk_of_options
from triage.opening.user_options import require_usable
from triage.programs.onnx import files as onnx_files
from triage.pytorch.exporting.lines import FORMS as TORCH_FORMS
from triage.pytorch.exporting.lines import SYMBOLICS
from triage.remedies.kinds.forms import FORMS
from triage.results.fix import FOLDER, RECIPE
from triage.results.result import load_result, was_made_here
from triage.samples.onnx.signature import declared_signature
from triage.system.documents import from_toml, require_known_format
from triage.system.errors import BadInput, TriageError
from triage.system.files import read_text, shown
from triage.toolchains import Toolchain, ToolchainSpec, targets
from triage.toolchains.index import is_version

_MOST_BYTES = 1 << 20
_CHOICES = {
    "mode": ("onnx", "direct", "turbine"),
    "exporter": ("dynamo", "torchscript"),
    "dtype": ("fp32", "fp16", "bf16"),
}


def _file_in(path: Path) -> Path:
    for file in (path, path / RECIPE, path / FOLDER / RECIPE):
        if file.is_file():
            return file
    raise BadInput(f"{shown(path)} has no {RECIPE}. `triage fix` writes one into fix/ with each module.")


def _is_well_formed(name: str, arguments: dict[str, Any]) -> bool:
    """Check the arguments that triage reads itself. A rewrite's worker refuses any others that do not fit."""
    if name == "static_shapes":
        shapes = arguments.get("shapes")
        is_nested = isinstance(shapes, list) and all(isinstance(shape, list) for shape in shapes)
        return is_nested and all(isinstance(size, int) and size >= 0 for shape in shapes or () for size in shape)
    return name != "constant_inputs" or isinstance(arguments.get("values"), dict)


def _unknown_parts(recipe: Recipe) -> Iterator[str]:
    """Name what a recipe asks for that this version does not have. None of it is ever looked up by its name."""
    export, forms = recipe.export or Export(), {form.function for form in FORMS}
    for name, arguments in (rewrite for step in recipe.steps for rewrite in step.rewrites):
        if "form" in arguments and str(arguments["form"]) not in forms:
            yield f"the form {arguments['form']}"
        if not _is_well_formed(name, arguments):
            yield f"{name} with such arguments"
    for step in recipe.steps:
        texts = filter(None, (step.change, step.limit, step.gives_up, step.op))
        if not step.change or step.kind not in KINDS or not all(text.isprintable() for text in texts):
            yield f"a step like {step.change!r}"
    for name, known in _CHOICES.items():
        if (value := getattr(export, name)) not in (None, *known):
            yield f"the {name} {value}"
    yield from (f"a translation of {op}" for op in export.symbolics if op not in SYMBOLICS)
    yield from (f"a form of {op}" for op in export.forms if op not in TORCH_FORMS)
    yield from (f"the op {op}" for op in export.decompose if not re.fullmatch(r"\w+", op))
    for project, version in recipe.releases.items():
        if project not in ("iree", "torch-mlir", "torch") or not is_version(version):
            yield f"the release {version} of {project}"
    if recipe.target and not re.fullmatch(r"[\w. +-]+", recipe.target):
        yield f"the target {recipe.target}"


def open_recipe(path: Path, trust: bool) -> Recipe:
    """Read a recipe from its file, its fix's folder or its result folder. Raises BadInput."""
    file = _file_in(path)
    if file.stat().st_size > _MOST_BYTES:
        raise BadInput(f"{shown(file)} is no recipe: it has over 1 MB.")
    try:
        document = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{shown(file)} is no recipe, since it is not valid JSON: {error}.") from None
    if not (isinstance(document, dict) and {"format", "releases"} <= document.keys()):
        raise BadInput(f"{shown(file)} is no recipe. That is the file {RECIPE} of a fix.")
    require_known_format(document, file)
    recipe = from_toml({name: value for name, value in document.items() if name != "format"}, Recipe, shown(file))
    if unknown := next(_unknown_parts(recipe), None):
        raise BadInput(f"{shown(file)} asks for {unknown[:120]}, which this triage does not have.")
    result = load_result(file.absolute().parent.parent)
    if not (trust or (result and was_made_here(result))) and (risk := risk_of_options(recipe.options)):
        raise BadInput(f"{shown(file)} came from elsewhere, and would run {risk}. Read it, then pass --trust.")
    if recipe.export:
        recipe = replace(recipe, export=replace(recipe.export, random_weights=False, trust_remote_code=False))
    return recipe


def _chosen(given: Options | Export) -> dict[str, Any]:
    defaults = vars(type(given)())
    return {name: value for name, value in vars(given).items() if value != defaults[name]}


def with_its_options(recipe: Recipe, case: Case) -> Case:
    """Give a case the recipe's options. Those that the user has chosen come on top. Raises BadInput."""
    own, theirs = case.options, recipe.options
    if case.is_pytorch != (recipe.export is not None):
        kinds = ("an ONNX or MLIR file", "a PyTorch model")
        raise BadInput(f"The recipe is for {kinds[not case.is_pytorch]}, and this is {kinds[case.is_pytorch]}.")
    given = {flag.partition("=")[0] for name in FLAGS for flag in getattr(own, name)}
    for name in (name for name in recipe.flags_with_files if name not in given):
        raise BadInput(f"The recipe's fix was made with {name[:80]}, which names a file. Give that flag.")
    if own.target or own.backend != Options().backend or targets.names_a_target(own.compile_flags):
        flags = (flag for flag in theirs.compile_flags if not targets.describes_the_target(flag))
        theirs = replace(theirs, backend=own.backend, target=None, compile_flags=tuple(flags))
    chosen = _chosen(own)
    chosen["export"] = replace(theirs.export, **_chosen(own.export))
    for name in FLAGS:
        kept = (flag for flag in getattr(theirs, name) if flag.partition("=")[0] not in given)
        chosen[name] = (*kept, *getattr(own, name))
    if case.is_onnx and not (own.input_shapes or case.inputs or case.model.test_data):
        chosen["input_shapes"] = recipe.static_shapes or recipe.input_shapes
    case = replace(case, options=replace(theirs, **chosen)).with_sizes(own.search.sizes or recipe.sizes)
    require_usable(case)
    return case


def with_its_tools(recipe: Recipe, spec: ToolchainSpec) -> ToolchainSpec:
    """Take the recipe's release of each project for which the user has named none."""
    for project, version in recipe.releases.items() if not spec.as_of else ():
        if spec.source(project):
            continue
        spec = spec.using(project, version)
        with suppress(TriageError):
            if Toolchain().tools(project).version.partition("+")[0] == version:
                spec = spec.using(project, "current" if project == "torch-mlir" else None)
    return spec


def for_a_built_module(case: Case, spec: ToolchainSpec, trust: bool) -> tuple[Case, ToolchainSpec]:
    """Hold a module that a fix has made to the inputs that it is for, as the recipe beside it says."""
    module = case.options.module
    if module is None or not (file := module.with_name(RECIPE)).is_file():
        return case, spec
    recipe = open_recipe(file, trust)
    sizes = [*recipe.sizes, *recipe.fixed_sizes, *(each for step in recipe.steps for each in step.sizes)]
    if case.is_onnx:
        # It may be the fix's own model, in which those sizes are fixed already.
        dynamic = declared_signature(onnx_files.load(case.path)).names
        sizes = [each for each in sizes if each.name in dynamic or ":" in each.name]
    export = (recipe.export or Export()) if case.is_pytorch else None
    recipe = replace(recipe, export=export, flags_with_files=(), onnx_opset=None, sizes=tuple(sizes))
    return with_its_options(recipe, case), with_its_tools(recipe, spec)
