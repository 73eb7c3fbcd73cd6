"""Every broadcast of a dynamic size made explicit."""

from collections.abc import Sequence

import onnx_ir as ir

from triage.rewrites.forms.broadcast import explicit
from triage.rewrites.sites import replace_nodes


def rewrite(model: ir.Model, ops: Sequence[str]) -> bool:
    return sum(replace_nodes(model, {"op": op}, explicit) for op in ops) > 0
