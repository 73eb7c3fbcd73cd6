"""triage beside other reducers, on the whole corpus."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from uv import find_uv_bin

from benchmarks.corpus import CORPUS, Entry
from benchmarks.measure import TRIAGE, Measured, empty, head, measure, row
from tests.builders import write_script
from tests.known_cases import iree
from triage import api
from triage.files import human_size
from triage.models import open_model
from triage.pipeline import Case, Examiner
from triage.programs import mlir_files, onnx_files, onnx_graphs
from triage.toolchains import Toolchain, Tools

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


def _runs(entry: Entry, source: Path, failure: api.Failure, args: Namespace) -> Iterator[tuple[str, Measured, Path]]:
    """Each peer that can read the case, what it cost, and its best file."""
    tools, folder = Toolchain(iree(entry.version)).iree, args.work / "scratch"

    def prepared(line: str) -> Path:
        write_script(empty(folder) / "test.sh", line.format(_test(entry, tools, failure, folder)))
        if source.stat().st_size > 1e8 and source.suffix == ".mlir":
            # No text reducer gets anywhere with the weights in, so they are taken out for free.
            text = mlir_files.split(source, resources := {})
            mlir_files.write(text, {k: v for k, v in resources.items() if isinstance(v, str)}, folder / "case.mlir")
        else:
            shutil.copyfile(source, folder / f"case{source.suffix}")
        return folder / f"case{source.suffix}"

    if source.suffix == ".onnx":
        needs = ("polygraphy", "onnx", "onnx_graphsurgeon", "onnxruntime", "colored")
        if tool := _installed(args.work, "polygraphy", sys.executable, *needs):
            # Its check fails on the failure. Each candidate that does is kept, in case the cap ends the run.
            keep = "if (\n{}\n); then cp $file best.onnx; exit 1; fi"
            case = prepared("file=polygraphy_debug.onnx\n" + keep)
            argv = [tool, "debug", "reduce", case, "-o", "reduced.onnx", "--check", "./test.sh"]
            cost = measure(argv, folder, args.cap * (1 + 3 * (source.stat().st_size > 1e8)))
            yield (
                "Polygraphy",
                cost,
                next(p for p in (folder / "reduced.onnx", folder / "best.onnx", case) if p.exists()),
            )
        return
    if tool := _installed(args.work, "shrinkray", shutil.which("python3.12") or "3.12", "shrinkray"):
        case = prepared("file=$1\n{}")
        options = (f"--parallelism={args.jobs}", "--ui=basic", "--no-llm", "--no-history", "--assume-deterministic")
        yield "Shrink Ray", measure([tool, *options, folder / "test.sh", case], folder, args.cap), case
    if shutil.which("cvise"):
        case = prepared("file=case.mlir\n{}")
        yield "C-Vise", measure(["cvise", "--not-c", "--n", args.jobs, "test.sh", case.name], folder, args.cap), case
    if "linalg" in entry.name:
        case = prepared(f"file=$1\n(\n{{}}\n) && cp $1 {folder}/best.mlir")
        library = next(tools.native_dirs[0].glob("libIREECompiler.*"))
        argv = [sys.executable, "-c", _IREE_REDUCE, library, folder / "test.sh", case, "-o", "reduced.mlir"]
        cost = measure(argv, folder, args.cap)
        found = (folder / name for name in ("reduced.mlir", "best.mlir", case.name))
        yield "iree-reduce", cost, next(path for path in found if path.exists() and path.stat().st_size)


def _ops(path: Path) -> int:
    if path.suffix == ".onnx":
        return onnx_graphs.count_ops(onnx_files.load(path))
    return len(_STATEMENT.findall(mlir_files.split(path, {})))


def _report(entry: Entry, name: str, cost: Measured, tests: int, result: Path, failure: api.Failure) -> None:
    found = Examiner(failure).ask(Case(open_model(str(result))), Toolchain(iree(entry.version)))
    seconds = f"{cost.seconds:.1f}" + " (cap)" * cost.capped
    size = human_size(result.stat().st_size)
    row(entry.name, name, seconds, tests, _ops(result), size, human_size(cost.peak), found.outcome.value)


def triage_reduce(entry: Entry, args: Namespace) -> tuple[Measured, dict]:
    source, version = entry.file(args.work), iree(entry.version).iree
    argv = [TRIAGE, "reduce", source, "--json", "-j", args.jobs, *(["--iree", version] if version else [])]
    cost = measure(argv, empty(args.work / "scratch"))
    return cost, json.loads(cost.output)


def run(args: Namespace) -> None:
    entries = [entry for entry in CORPUS if re.search(args.only, entry.name)]
    sources = [entry.file(args.work) for entry in entries]
    head("case", "reducer", "seconds", "tests", "ops", "size", "peak memory", "failure")
    for entry, source in zip(entries, sources, strict=True):
        cost, answer = triage_reduce(entry, args)
        failure, repro = api.Failure.from_json(answer["failure"]), answer["repro"]
        row(entry.name, "the input", "", "", _ops(source), human_size(source.stat().st_size), "", failure.kind)
        _report(entry, "triage", cost, repro["tests"], args.work / "scratch" / repro["path"], failure)
        for name, cost, result in _runs(entry, source, failure, args):
            counted = args.work / "scratch/tests.txt"
            _report(entry, name, cost, counted.stat().st_size if counted.exists() else 0, result, failure)
    shutil.rmtree(args.work / "scratch")
