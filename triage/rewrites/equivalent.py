"""An op as other ops that compute the same. Each form is a function in `forms`."""

from importlib import import_module

import onnx_ir as ir

from triage.rewrites.node_choice import NodeChoice
from triage.rewrites.sites import replace_nodes


def rewrite(model: ir.Model, nodes: NodeChoice, form: str) -> bool:
    """`form` is MODULE.FUNCTION."""
    module, _, function = form.partition(".")
    return replace_nodes(model, nodes, getattr(import_module(f".forms.{module}", __package__), function))
