"""What an exception of an export tells that its text does not."""

import linecache
import os
import re
import traceback

import torch

from .graph_calls import op_of

_NOT_THE_MODELS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep, "<")
_ON_DATA = re.compile(r"GuardOnDataDependentSymNode|Data-dependent branching|Could not guard on data-dependent")


def _chain(error: BaseException) -> list[BaseException]:
    found = [error]
    while (cause := found[-1].__cause__ or found[-1].__context__) and cause not in found:
        found.append(cause)
    return found


def _line_of_the_model(error: BaseException) -> tuple[str, int] | None:
    """Dynamo keeps the model's frames apart from its own."""
    frames = getattr(error, "real_stack", None) or traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_MODELS)]
    return (own[-1].filename, own[-1].lineno or 0) if own else None


def _advice_on_a_branch(error: BaseException) -> str | None:
    if not (place := _line_of_the_model(error)):
        return None
    line, where = linecache.getline(*place).strip(), f"{os.path.basename(place[0])}:{place[1]}"
    start = f"`{line[:120]}` at {where} depends on a tensor's values."
    checks = re.findall(r"^\s*\d\. (torch\._check\(.*\))$", str(error), re.MULTILINE)
    branch = re.search(r"\b(?:el)?if (.*?)(?::(?:\s|$)| else )", line)
    # torch._check takes a condition on numbers, and none on tensors.
    checks = checks or ([f"torch._check({branch[1]})"] if branch and ".item()" in branch[1] else [])
    ways = [f"Write it as `torch.cond({branch[1]}, if_so, if_not, (operands,))`."] if branch else []
    if checks:
        ways.append(f"If it always holds, put {' or '.join(f'`{each}`' for each in checks)} before that line.")
    return " ".join([start, *(ways or ["State what always holds with `torch._check(...)`, or use `torch.cond`."])])


def op_being_imported(error: BaseException) -> str | None:
    """Name the op at which the FX importer raised an exception, if it did."""
    frames = [frame for cause in _chain(error) for frame, _ in traceback.walk_tb(cause.__traceback__)]
    nodes = (frame.f_locals.get("node") for frame in frames if frame.f_code.co_name == "import_nodes")
    ops = [op_of(node) for node in nodes if isinstance(node, torch.fx.Node) and node.op == "call_function"]
    return ops[-1] if ops else None


def advice_on_data_dependence(error: BaseException) -> str | None:
    """Say how to rewrite the model's line, if an export failed on Python that depends on a tensor's values."""
    on_data = (cause for cause in reversed(_chain(error)) if _ON_DATA.search(f"{type(cause).__name__} {cause}"))
    return next(filter(None, map(_advice_on_a_branch, on_data)), None)
