"""What a run did, as the commands that anyone with the public packages would type."""

from collections.abc import Iterator

from triage.pipeline.stages.onnx_import import as_typed
from triage.trials.records import Run


def import_flags(run: Run) -> tuple[str, ...]:
    return as_typed(record)[1] if (record := run.stages["onnx-import"]).argv else ()


def lowering_flag(run: Run) -> str | None:
    """The pipeline that torch-mlir-opt was given, if it was run."""
    return argv[1] if (argv := run.stages["torch-mlir"].argv) else None


def building(run: Run, source: str, module: str, is_imported: bool = False) -> Iterator[list[str]]:
    """From the file `source` to the file `module`, as far as the run got."""
    if run.stages["onnx-import"].argv and not is_imported:
        importer, flags = as_typed(run.stages["onnx-import"])
        yield [importer, source, *flags, "-o", source := "imported.mlir"]
    if flag := lowering_flag(run):
        yield ["torch-mlir-opt", flag, source, "-o", source := "lowered.mlir"]
    if run.stages["iree-compile"].argv:
        yield ["iree-compile", source, *run.compile_flags, "-o", module]


def running(run: Run, module: str) -> list[str]:
    """Without its inputs. The outputs go to the current folder."""
    flags = (flag for flag in run.stages["inference"].argv[2:] if not flag.startswith("--input="))
    return ["iree-run-module", f"--module={module}", *(flag.replace("--output=@data/", "--output=@") for flag in flags)]
