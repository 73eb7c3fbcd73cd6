"""What a run did, as the commands that anyone with the public packages would type."""

from collections.abc import Iterator, Sequence

from triage.pipeline.stages.onnx_import import as_typed
from triage.programs.data import Data
from triage.trials.module_runner import ModuleCall, Runner
from triage.trials.records import Run


def import_flags(run: Run) -> tuple[str, ...]:
    return as_typed(record)[1] if (record := run.stages["onnx-import"]).argv else ()


def building(run: Run, source: str, module: str, is_imported: bool = False) -> Iterator[list[str]]:
    """From the file `source` to the file `module`, as far as the run got."""
    if run.stages["onnx-import"].argv and not is_imported:
        importer, flags = as_typed(run.stages["onnx-import"])
        yield [importer, source, *flags, "-o", source := "imported.mlir"]
    if flag := run.lowering_flag:
        yield ["torch-mlir-opt", flag, source, "-o", source := "lowered.mlir"]
    if run.stages["iree-compile"].argv:
        yield ["iree-compile", source, *run.compile_flags, "-o", module]


def running(run: Run, module: str, inputs: Sequence[Data]) -> list[str]:
    """Spell the run's call on another module and inputs. The outputs go to the current folder."""
    return Runner.as_text(ModuleCall.recorded_in(run).for_a_script(module, inputs))
