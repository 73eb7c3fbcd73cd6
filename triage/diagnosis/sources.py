"""The source lines behind a failing op: in the PyTorch model, and in torch-mlir at the commit of the toolchain."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triage.diagnosis.inquiry import Inquiry
from triage.failures.failure import NO_LOWERING, Reason
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.onnx.graphs import place_of
from triage.system.files import cache_dir
from triage.system.processes import Command, capture
from triage.toolchains.tools import source_of

_SUBMODULE = "third_party/torch-mlir"
_FROM_ONNX: tuple[str, ...] = ("lib/Conversion/TorchOnnxToTorch",)
_FROM_TORCH = ("lib/Conversion/TorchToLinalg", "lib/Conversion/TorchToTMTensor", "lib/Dialect/Torch/Transforms")
_NEXT_PATTERN = re.compile(r"\bonOp\(|^(?:class|struct|namespace|\} // namespace)\b|^\}$")
_REFUSAL = re.compile(r'(?:notifyMatchFailure|emit(?:Op)?Error)\((?:[^";]|\n)*((?:"(?:[^"\\]|\\.)*"\s*)+)')
_CANNOT_READ = re.compile(r"bind|failed to get|unable to get|could not get|missing", re.IGNORECASE)
_WORDS = {
    "operand-not-constant": "const|static",
    "element-type": "type",
    "dynamic-shape": "static|dynamic|known",
    "unknown-shape": "sizes|shape|rank",
    "rank": r"rank|\d-?d\b|dimension",
}
HOW_TO_GET_IT = "For the line of torch-mlir that refuses it, give clones of IREE and torch-mlir with --checkout."


def find_origin(inquiry: Inquiry) -> Iterator[Inquiry]:
    """The PyTorch module and source line of the failing op."""
    run, failure = inquiry.run, inquiry.failure
    if run.onnx and failure.stage != "model-run":
        node = onnx_graphs.failing_node(onnx_files.load(run.onnx).graph, failure.op, run.mlir, failure.line)
        if node is not None:
            module, source = place_of(node)
            yield inquiry.finding(module=module, source=source)


@dataclass(frozen=True)
class Lowering:
    path: str
    first_line: int
    text: str


def _git(repository: Path, *args: str) -> str | None:
    ended, text = capture(Command(("git", "-C", str(repository), *args), env={"GIT_TERMINAL_PROMPT": "0"}), 60)
    return text if ended.ok else None


def _pinned(inquiry: Inquiry, repositories: Sequence[Path]) -> str | None:
    """The commit of torch-mlir whose code failed."""
    if inquiry.toolchain.torch_mlir and inquiry.failure.stage == "torch-mlir":
        return inquiry.toolchain.torch_mlir.commit
    commit = inquiry.toolchain.iree.commit
    entries = (_git(repository, "ls-tree", commit, _SUBMODULE) for repository in repositories) if commit else ()
    return next((found[1] for entry in entries if entry and (found := re.search(r"commit (\w{40})", entry))), None)


def _repositories(inquiry: Inquiry) -> list[Path]:
    tools = filter(None, [inquiry.toolchain.iree, inquiry.toolchain.torch_mlir])
    own = [*inquiry.checkouts, *filter(None, (source_of(each.root) for each in tools if each.build_tree))]
    inner = [path / _SUBMODULE for path in own if (path / _SUBMODULE / ".git").exists()]
    cached = [cache_dir() / "git" / f"{project}.git" for project in ("iree", "torch-mlir")]
    return [path for path in (*own, *inner, *cached) if path.is_dir()]


def lowering_of(op: str, repository: Path, commit: str) -> Lowering | None:
    """An op's pattern, from the line that registers it to the next pattern."""
    if op.startswith("onnx."):
        start, folders = rf'"{re.escape(op[5:])}", *[0-9]+,', _FROM_ONNX
    else:
        parts = op.removeprefix("torch.").replace(".", "_").split("_")
        name = "".join(part[:1].upper() + part[1:] if part else "_" for part in parts)
        start, folders = f"Pattern<(Torch::)?{re.escape(name)}Op>", _FROM_TORCH
    hits = _git(repository, "grep", "-n", "-E", start, commit, "--", *folders)
    if not (hit := re.search(r"^\w+:(.+?):(\d+):", hits or "", re.MULTILINE)):
        return None
    lines = (_git(repository, "show", f"{commit}:{hit[1]}") or "").split("\n")[int(hit[2]) - 1 :]
    length = next((index for index, line in enumerate(lines) if index and _NEXT_PATTERN.search(line)), len(lines))
    return Lowering(hit[1], int(hit[2]), "\n".join(lines[:length]))


def line_for(reason: Reason, lowering: Lowering) -> tuple[int, str | None]:
    """The refusal that speaks of the reason's subject, with its sentence. Without one, the registration."""
    if reason.kind == "opset":
        return lowering.first_line, lowering.text.partition("\n")[0].strip().partition(" [")[0]
    is_name = reason.kind in ("attribute", "operand-not-constant", "optional-operand", "optional-result")
    subject = "[_ ]?".join(map(re.escape, (reason.subject or "").split("_"))) if is_name else None
    wanted = [re.compile(pattern, re.IGNORECASE) for pattern in (subject, _WORDS.get(reason.kind)) if pattern]
    # An attribute's value tells its refusal from the others that name it.
    value = re.search(r'= ("\w+")', reason.condition)
    found = []
    for refusal in _REFUSAL.finditer(lowering.text):
        sentence = "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', refusal[1])).strip()
        condition = lowering.text[: refusal.start()].rpartition("if (")[2][-400:]
        in_sentence = [bool(pattern.search(sentence)) for pattern in wanted]
        fits = all(said or pattern.search(condition) for said, pattern in zip(in_sentence, wanted, strict=True))
        if (
            wanted
            and fits
            and any(in_sentence)
            and not _CANNOT_READ.search(sentence + condition.replace("binder.op", ""))
        ):
            score = (bool(value and value[1] in condition), sum(in_sentence))
            found.append((score, lowering.first_line + lowering.text.count("\n", 0, refusal.start()), sentence))
    best = [each for each in found if each[0] == max(each[0] for each in found)]
    # Where several fit equally well, naming one would be a guess.
    return best[0][1:] if len(best) == 1 else (lowering.first_line, None)


def find_the_line(inquiry: Inquiry) -> Iterator[Inquiry]:
    reason, op, repositories = inquiry.failure.reason, inquiry.failure.op, _repositories(inquiry)
    assert reason and op
    commit = _pinned(inquiry, repositories)
    holders = (path for path in repositories if _git(path, "cat-file", "-e", f"{commit}^{{commit}}") is not None)
    if commit is None or (repository := next(holders, None)) is None:
        lacking = "None of the clones at hand has this toolchain's commit. Fetch there, or give others with --checkout."
        yield inquiry.finding(about_the_source=lacking if repositories else HOW_TO_GET_IT)
    elif lowering := lowering_of(op, repository, commit):
        line, quote = line_for(reason, lowering)
        link = f"https://github.com/llvm/torch-mlir/blob/{commit}/{lowering.path}#L{line}"
        if reason.kind == NO_LOWERING:
            text = f"{op} is registered in torch-mlir, but none of its forms that were tried compiles."
            reason = replace(reason, text=text)
        yield replace(inquiry, failure=replace(inquiry.failure, reason=replace(reason, source=link, quote=quote)))
