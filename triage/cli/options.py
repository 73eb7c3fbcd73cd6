"""Options that mean the same in every command."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from triage.cli.completion import backend_names
from triage.stages import STAGES

if TYPE_CHECKING:
    from triage.commands.settings import Settings
    from triage.opening.selection import Selection
    from triage.opening.user_options import Given
    from triage.toolchains import ToolchainSpec

F = TypeVar("F", bound=Callable[..., Any])

STAGE = click.Choice(STAGES)
PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, exists=True, dir_okay=False)
FOLDER = click.Path(path_type=Path, exists=True, file_okay=False)
SECONDS = click.FloatRange(min=0, min_open=True)
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?"


class WithCommand(click.Command):
    """Takes everything after `--` as the user's own command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        command = tuple(args[split + 1 :])
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = command
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def parsed(pattern: str, example: str, convert: Callable[[str], Any]) -> Callable[[Any, Any, Any], Any]:
    """A callback that checks and converts an option's value, or each of them."""

    def one(text: str) -> Any:
        if not re.fullmatch(pattern, text, re.IGNORECASE):
            raise click.BadParameter(f"{text!r} is not like {example}.")
        return convert(text)

    return lambda ctx, param, value: tuple(map(one, value)) if isinstance(value, tuple) else value and one(value)


def numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _size(text: str) -> int:
    number, unit = re.findall(r"([\d.]+) ?([kmgt]?)", text.lower())[0]
    return int(float(number) * 1024 ** "kmgt".find(unit or "m") * 1024)


def _bytes(text: str) -> int:
    """Read a size as summaries print it: 1 MB is a million bytes, and 1 MiB is 1,048,576."""
    number, unit, is_binary = re.findall(r"([\d.]+) ?([kmgt]?)(i?)", text.lower())[0]
    return int(float(number) * (1024 if is_binary else 1000) ** ("kmgt".find(unit) + 1 if unit else 0))


_budget = parsed(r"\d+(\.\d+)? ?([kmgt]i?)?b?", "4MB, 1.5G or 64KiB", _bytes)


def _search(text: str) -> tuple[bool, tuple[float, float] | None]:
    if ":" not in text:
        return text.lower() == "on", None
    low, high = map(float, text.split(":"))
    if not -1e30 < low <= high < 1e30:
        raise click.BadParameter("LOW must not be above HIGH, and both must be within 1e30.")
    return True, (low, high)


def _size_range(text: str) -> tuple[str, int, int | None]:
    name, _, ends = text.rpartition("=")
    low, *high = numbers(ends)
    return name.strip(), low, next(iter(high), None)


def _all(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document; progress goes to standard error."
)
out_option = click.option(
    "--out", type=PATH, default="triage-out", show_default=True, metavar="DIR", help="Where results go."
)
toolchain_options = _all(
    click.option(
        "--iree", "--ireebuild", "iree", metavar="SOURCE", help="A version, a virtual environment or a build tree."
    ),
    click.option(
        "--torch-mlir",
        "--torchmlirbuild",
        "torch_mlir",
        metavar="SOURCE",
        help="Likewise. Turns the torch-mlir stage on.",
    ),
    click.option("--torch", metavar="SOURCE", help="A version or a virtual environment, for the export."),
    click.option(
        "--with", "requirements", multiple=True, metavar="REQUIREMENT", help="A package for the export environment."
    ),
    click.option("--as-of", type=click.DateTime(["%Y-%m-%d"]), metavar="DATE", help="Use the versions of that day."),
    click.option("--find-links", multiple=True, metavar="PLACE", help="A folder or page with more wheels."),
)
case_options = _all(
    toolchain_options,
    click.option(
        "--backend",
        default="llvm-cpu",
        show_default=True,
        help="Or vmvx, cuda, rocm, vulkan, metal.",
        shell_complete=backend_names,
    ),
    click.option("--target", metavar="NAME", help="A CPU, a triple or a GPU, such as cortex-a76, host or sm_80."),
    click.option(
        "--on", metavar="PLACE", help="local, qemu or ssh://[USER@]HOST[:PORT].  [default: qemu if the module needs it]"
    ),
    click.option("--runtime", type=FOLDER, metavar="DIR", help="Your own build of IREE's runtime for that place."),
    click.option("--max-module-size", metavar="SIZE", callback=_budget, help="A larger module is a failure."),
    click.option("--max-peak-memory", metavar="SIZE", callback=_budget, help="A call that allocates more is too."),
    click.option("--import-flag", "import_flags", multiple=True, metavar="FLAG", help="A flag for the ONNX importer."),
    click.option("--compile-flag", "compile_flags", multiple=True, metavar="FLAG", help="A flag for iree-compile."),
    click.option("--run-flag", "run_flags", multiple=True, metavar="FLAG", help="A flag for iree-run-module."),
    click.option("--parameters", multiple=True, metavar="[SCOPE=]FILE", help="An .irpa, .safetensors or .gguf."),
    click.option("--function", help="The function to run."),
    click.option(
        "--input", "inputs", multiple=True, metavar="DATA", help="An input: x.npy, or as iree-run-module spells it."
    ),
    click.option("--expected-output", "expected", multiple=True, metavar="DATA", help="An expected output, likewise."),
    click.option(
        "--input-shape",
        "input_shapes",
        multiple=True,
        metavar="SHAPE",
        callback=parsed(r"\d+([x,]\d+)*", "1x3x224x224", numbers),
        help="The shape of a made-up input.",
    ),
    click.option(
        "--tolerance",
        nargs=2,
        type=click.FloatRange(min=0),
        metavar="ATOL RTOL",
        help="In place of what the reference's own noise allows.",
    ),
    click.option(
        "--samples",
        metavar="off|LOW:HIGH",
        callback=parsed(rf"on|off|{_NUMBER} *: *{_NUMBER}", "off or 0:255", _search),
        help="Try no further inputs, or only values in this range.",
    ),
    click.option(
        "--sizes",
        multiple=True,
        metavar="NAME=LOW:HIGH",
        callback=parsed(r".*\S.*= *\d+ *: *\d* *", "length=3:512, input_ids:1=3:512 or batch=1:", _size_range),
        help="The sizes that a dynamic dimension must take. NAME is its name, or INPUT:AXIS.",
    ),
    click.option("--reference-iree", metavar="SOURCE", help="Take the expected outputs from this IREE."),
    click.option(
        "--reference-flag",
        "reference_flags",
        multiple=True,
        metavar="FLAG",
        help="Take them from a compilation with these flags instead.",
    ),
    click.option(
        "--timeout", type=SECONDS, default=900.0, show_default=True, metavar="SECONDS", help="For each stage."
    ),
    click.option(
        "--memory",
        metavar="SIZE",
        callback=parsed(r"\d+(\.\d+)? ?([kmgt]i?b?)?", "8G or 500M", _size),
        help="For each stage.  [default: 90% of RAM]",
    ),
    click.option("-j", "--jobs", type=click.IntRange(min=1), help="Processes at once.  [default: the cores]"),
    click.option("--fresh", is_flag=True, help="Reuse nothing from an earlier run."),
    out_option,
    json_option,
)
export_options = _all(
    click.option(
        "--mode",
        type=click.Choice(["onnx", "direct", "turbine"]),
        help="direct: torch-mlir's FX importer. turbine: iree-turbine.  [default: the script's own, or onnx]",
    ),
    click.option("--exporter", type=click.Choice(["dynamo", "torchscript"]), help="[default: that torch's own]"),
    click.option("--opset", type=click.IntRange(min=1), help="The ONNX opset to export or convert to."),
    click.option(
        "--todtype",
        type=click.Choice(["default", "fp32", "fp16", "bf16"]),
        default="default",
        help="Convert the model first.",
    ),
    click.option(
        "--dynamic",
        multiple=True,
        metavar="INPUT:AXIS",
        callback=parsed(r"\w+:\d+|(?-i:batch|length|all)", "0:1, input_ids:1, batch, length or all", str),
        help="Export this dimension as dynamic. Or for all inputs: batch, length, or all for both.",
    ),
    click.option("--random-weights", is_flag=True, help="Build the architecture without downloading its weights."),
    click.option("--layers", type=click.IntRange(min=1), help="Keep only so many layers."),
    click.option("--trust-remote-code", is_flag=True, help="Run the code that a hub model brings."),
)


def _shard(text: str) -> tuple[int, ...]:
    index, count = numbers(text)
    if index > count:
        raise click.BadParameter("I must be from 1 to N.")
    return index, count


selection_options = _all(
    click.option("--testsfile", type=FILE, help="A list of models, one on a line."),
    click.option("--skip", multiple=True, metavar="GLOB", help="Leave these models out."),
    click.option("--skiptestsfile", "skip_file", type=FILE, help="A list of models to leave out."),
    click.option("--model-options", type=FILE, help="A TOML file with flags, shapes and tolerances by model."),
    click.option(
        "--shard", metavar="I/N", callback=parsed(r"[1-9]\d*/[1-9]\d*", "2/4", _shard), help="Run the Ith of N parts."
    ),
)
suite_options = _all(
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    click.option("--report", "reports", is_flag=True, help="Write the suite's reports even for one model."),
)
trust_option = click.option(
    "--trust", is_flag=True, help="Let a case from elsewhere run its own script, command or flags."
)

test_options = _all(
    click.option("--match", metavar="REGEX", help="The failure is whatever prints this."),
    click.option(
        "--test", type=FILE, metavar="SCRIPT", help="Gets the file's path, and exits with 0 while the failure is there."
    ),
    trust_option,
)
speed_options = _all(
    click.option("--speed", is_flag=True, help="Time the module beside the reference, compiled for this machine."),
    click.option(
        "--max-slowdown",
        type=click.FloatRange(min=0, max=1e6, min_open=True),
        metavar="RATIO",
        help="More than so many times the reference's time is a failure. Implies --speed.  [default: 2]",
    ),
)
checkout_option = click.option(
    "--checkout",
    "checkouts",
    multiple=True,
    type=FOLDER,
    envvar="TRIAGE_CHECKOUTS",
    help="Your clone of IREE, torch-mlir or llvm-project.",
)
ladder_options = _all(
    click.option("--nightlies/--no-nightlies", default=True, help="Narrow further with IREE's public nightlies."),
    click.option(
        "--ci-wheels/--no-ci-wheels", default=True, help="With a GitHub token, go on with the wheels of IREE's CI."
    ),
    click.option("--clone/--no-clone", default=True, help="Without a checkout, keep a blobless clone in the cache."),
    click.option("--passes/--no-passes", default=True, help="Cross the two releases, to find the pass that changed."),
)
max_time_option = click.option(
    "--max-time", type=SECONDS, metavar="SECONDS", help="Stop a reduction then, with its best so far."
)


runupto_option = click.option("--runupto", "last", type=STAGE, default="inference", help="Stop after this stage.")
diagnosis_time_option = click.option(
    "--diagnosis-time",
    type=click.FloatRange(min=0),
    default=180.0,
    show_default=True,
    metavar="SECONDS",
    help="For the experiments on one failure.",
)


def toolchain_of(values: dict[str, Any]) -> "ToolchainSpec":
    from triage.toolchains import ToolchainSpec

    date = values["as_of"] and values["as_of"].strftime("%Y-%m-%d")
    return ToolchainSpec(
        values["iree"], values["torch_mlir"], values["torch"], values["requirements"], date, values["find_links"]
    )


def given_of(values: dict[str, Any]) -> "Given":
    from triage.case import Export, Options
    from triage.opening.user_options import Given
    from triage.samples.ranges import SizeRange
    from triage.samples.search import Search
    from triage.toolchains.targets import backend_name
    from triage.trials.speeds import MAX_SLOWDOWN

    export = Export()
    if "mode" in values:
        same = {
            name: values[name]
            for name in ("mode", "exporter", "opset", "random_weights", "layers", "trust_remote_code")
        }
        by_index = [text for text in values["dynamic"] if text.partition(":")[0].isdigit()]
        same["dynamic"] = tuple(map(numbers, by_index))
        same["dynamic_names"] = tuple(text for text in values["dynamic"] if text not in by_index)
        export = Export(dtype=None if values["todtype"] == "default" else values["todtype"], **same)
    names = (
        "import_flags",
        "compile_flags",
        "run_flags",
        "function",
        "target",
        "input_shapes",
        "tolerance",
        "reference_iree",
        "timeout",
        "memory",
        "on",
        "runtime",
        "max_module_size",
        "max_peak_memory",
    )
    is_on, bounds = values["samples"] or (True, None)
    options = Options(
        backend_name(values["backend"]),
        reference_flags=values["reference_flags"] or None,
        export=export,
        search=Search(is_on, bounds, tuple(SizeRange(*each) for each in values["sizes"])),
        max_slowdown=values.get("max_slowdown") or (MAX_SLOWDOWN if values.get("speed") else None),
        module=values.get("module"),
        **{name: values[name] for name in names},
    )
    own = {name: values[name] for name in ("command", "match", "test", "trust", "parameters") if name in values}
    source = click.get_current_context().get_parameter_source
    typed = [
        name
        for name in ("backend", "timeout", "mode", "todtype", "samples")
        if source(name) is ParameterSource.COMMANDLINE
    ]
    explicit = tuple({"todtype": "dtype", "samples": "search"}.get(name, name) for name in typed)
    return Given(toolchain_of(values), options, values["inputs"], values["expected"], explicit=explicit, **own)


def selection_of(values: dict[str, Any]) -> "Selection":
    from triage.opening.selection import Selection

    names = ("testsfile", "skip", "skip_file", "expected_failures", "shard", "model_options")
    return Selection(**{name: values[name] for name in names if name in values})


def settings_of(values: dict[str, Any]) -> "Settings":
    from triage.commands.settings import Settings

    names = (
        "out",
        "jobs",
        "first",
        "last",
        "reduce",
        "max_time",
        "diagnosis_time",
        "fresh",
        "keep_artifacts",
        "checkouts",
    )
    return Settings(**{name: values[name] for name in names if values.get(name) is not None})
