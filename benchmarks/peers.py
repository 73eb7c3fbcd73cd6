"""triage beside other reducers, on the whole corpus."""

import json
import re
import shlex
import shutil
import statistics
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from benchmarks.corpus import CORPUS, Entry
from benchmarks.measure import TRIAGE, Measured, empty, head, measure, row, spread
from tests.support.builders import write_script
from tests.support.known_cases import iree
from triage import api
from triage.case import Case
from triage.examiner import Examiner
from triage.opening.models import open_model
from triage.programs.mlir import files as mlir_files
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.system.files import human_size
from triage.toolchains import Toolchain, Tools

Attempt = Callable[[float], tuple[Measured, Path]]
"""One run of a peer for at most so many seconds: what it cost, and its best file."""

_TIMES_OURS = 10
_IREE_REDUCE = (
    "import ctypes, sys; argv = [a.encode() for a in sys.argv[1:]]; "
    "sys.exit(ctypes.CDLL(sys.argv[1]).ireeReduceRunMain(len(argv), (ctypes.c_char_p * len(argv))(*argv)))"
)
_STATEMENT = re.compile(r'%[\w#:]+\s*=\s*(?![\s%]|\S*constant|torch.operator\s*"onnx.Constant")')


def _installed(work: Path, tool: str, python: str, *requirements: str) -> Path | None:
    folder, uv = work / "peers" / tool, find_uv_bin()
    if not (folder / "bin" / tool).exists():
        (work / "excluded.txt").write_text("llama-cpp-python\n")
        subprocess.run([uv, "venv", "-q", "--clear", "-p", python, folder])
        options = ("--only-binary=:all:", "--excludes", work / "excluded.txt")
        subprocess.run([uv, "pip", "install", "-q", "-p", folder, *options, *requirements])
    return folder / "bin" / tool if (folder / "bin" / tool).exists() else None


def _test(entry: Entry, tools: Tools, failure: api.Failure, folder: Path) -> str:
    """Shell that exits with 0 on the failure in "$file": what a careful user would write, with native tools."""
    lines = [f"echo >> {folder}/tests.txt"]
    if failure.kind == "numerics":
        run = f'{TRIAGE} run "$file" --no-reduce --diagnosis-time=0 --fresh --out {folder}/check'
        return "\n".join([*lines, f"{run} 2>&1 | grep -q '^numerics'"])
    if entry.name.endswith(".onnx"):
        lines.append(f'{tools.require("iree-import-onnx")} "$file" -o imported.mlir && file=imported.mlir')
    compiler = f'{tools.require("iree-compile", native=True)} "$file" --iree-hal-target-backends=llvm-cpu -o /dev/null'
    # Symbols for a stack cost seconds, so a crash is known by the banner alone.
    words = "Stack dump" if failure.kind == "crash" else max(re.findall(r"[A-Za-z' .]+", failure.message), key=len)
    lines.append(f"LLVM_DISABLE_SYMBOLIZATION=1 {compiler} > log.txt 2>&1")
    op = f" && grep -qF {failure.op} log.txt" if failure.op and failure.op in failure.excerpt else ""
    return "\n".join([*lines, f"grep -qF {shlex.quote(words)} log.txt{op}"])


def _peers(entry: Entry, source: Path, failure: api.Failure, args: Namespace) -> Iterator[tuple[str, Attempt]]:
    """Each peer that can read the case."""
    tools, folder = Toolchain(iree(entry.version)).iree, args.work / "scratch"
    case = folder / f"case{source.suffix}"

    def attempt(script: str, argv: list[object], results: tuple[str, ...], cap: float) -> tuple[Measured, Path]:
        write_script(empty(folder) / "test.sh", script.format(_test(entry, tools, failure, folder)))
        if source.stat().st_size > 1e8 and source.suffix == ".mlir":
            # No text reducer gets anywhere with the weights in, so they are taken out for free.
            text = mlir_files.split(source, resources := {})
            mlir_files.write(text, {k: v for k, v in resources.items() if isinstance(v, str)}, case)
        else:
            shutil.copyfile(source, case)
        cost, found = measure(argv, folder, cap), (*(folder / name for name in results), case)
        return cost, next(path for path in found if path.exists() and path.stat().st_size)

    if source.suffix == ".onnx":
        needs = ("polygraphy", "onnx", "onnx_graphsurgeon", "onnxruntime", "colored")
        if tool := _installed(args.work, "polygraphy", sys.executable, *needs):
            # Its check fails on the failure. Each candidate that does is kept, in case the cap ends the run.
            script = "file=polygraphy_debug.onnx\nif (\n{}\n); then cp $file best.onnx; exit 1; fi"
            argv = [tool, "debug", "reduce", case, "-o", "reduced.onnx", "--check", "./test.sh"]
            yield "Polygraphy", partial(attempt, script, argv, ("reduced.onnx", "best.onnx"))
        return
    if tool := _installed(args.work, "shrinkray", shutil.which("python3.12") or "3.12", "shrinkray"):
        options = (f"--parallelism={args.jobs}", "--ui=basic", "--no-llm", "--no-history", "--assume-deterministic")
        yield "Shrink Ray", partial(attempt, "file=$1\n{}", [tool, *options, folder / "test.sh", case], ())
    if shutil.which("cvise"):
        argv = ["cvise", "--not-c", "--n", args.jobs, "test.sh", case.name]
        yield "C-Vise", partial(attempt, "file=case.mlir\n{}", argv, ())
    if "linalg" in entry.name:
        script = f"file=$1\n(\n{{}}\n) && cp $1 {folder}/best.mlir"
        library = next(tools.native_dirs[0].glob("libIREECompiler.*"))
        argv = [sys.executable, "-c", _IREE_REDUCE, library, folder / "test.sh", case, "-o", "reduced.mlir"]
        yield "iree-reduce", partial(attempt, script, argv, ("reduced.mlir", "best.mlir"))


def _ops(path: Path) -> int:
    if path.suffix == ".onnx":
        return onnx_graphs.count_ops(onnx_files.load(path))
    return len(_STATEMENT.findall(mlir_files.split(path, {})))


def _report(entry: Entry, name: str, costs: list[Measured], tests: int, result: Path, failure: api.Failure) -> None:
    """The time is that of all runs. The rest is the last one's."""
    found = Examiner(failure).ask(Case(open_model(str(result))), Toolchain(iree(entry.version)))
    seconds = spread([cost.seconds for cost in costs]) + (", stopped" if costs[-1].capped else "")
    size = human_size(result.stat().st_size)
    row("", name, seconds, tests, _ops(result), size, human_size(costs[-1].peak), found.outcome.value)


def triage_reduce(entry: Entry, args: Namespace) -> tuple[Measured, dict]:
    source, version = entry.file(args.work), iree(entry.version).iree
    argv = [TRIAGE, "reduce", source, "--json", "-j", args.jobs, *(["--iree", version] if version else [])]
    cost = measure(argv, empty(args.work / "scratch"))
    return cost, json.loads(cost.output)


def _compare(entry: Entry, source: Path, args: Namespace) -> None:
    folder = args.work / "scratch"
    ours, answers = zip(*(triage_reduce(entry, args) for _ in range(args.runs)), strict=True)
    failure, repro = api.Failure.from_json(answers[-1]["failure"]), answers[-1]["repro"]
    row(f"**{entry.name}**", "the input", "", "", _ops(source), human_size(source.stat().st_size), "", failure.kind)
    _report(entry, "triage", list(ours), repro["tests"], folder / repro["path"], failure)
    cap = args.cap or _TIMES_OURS * statistics.median(cost.seconds for cost in ours)
    for name, attempt in _peers(entry, source, failure, args):
        runs = [attempt(cap)]
        # A peer that is stopped would take the same time again.
        while len(runs) < args.runs and not runs[0][0].capped:
            runs.append(attempt(cap))
        tests = (folder / "tests.txt").stat().st_size if (folder / "tests.txt").exists() else 0
        _report(entry, name, [cost for cost, _ in runs], tests, runs[-1][1], failure)


def run(args: Namespace) -> None:
    sources = {entry: entry.file(args.work) for entry in CORPUS if re.search(args.only, entry.name)}
    head("case", "reducer", "time", "tests", "ops", "size", "peak memory", "failure")
    for entry, source in sources.items():
        _compare(entry, source, args)
    shutil.rmtree(args.work / "scratch")
