"""The PyTorch module and source line of the failing op."""

from collections.abc import Iterator

from triage.diagnosis.inquiry import Inquiry
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.onnx.origins import place_of


def find_origin(inquiry: Inquiry) -> Iterator[Inquiry]:
    run, failure = inquiry.run, inquiry.failure
    if run.onnx and failure.stage != "model-run":
        node = onnx_graphs.failing_node(onnx_files.load(run.onnx).graph, failure.op, run.mlir, failure.line)
        if node is not None:
            module, source = place_of(node)
            yield inquiry.finding(module=module, source=source)
