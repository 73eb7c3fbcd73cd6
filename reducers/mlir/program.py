"""An MLIR module under reduction."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

from triage.programs.mlir import cuts as mlir_cuts
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.ir import Module, Op, Shaped, Value
from triage.programs.tensor_files import Array
from triage.programs.tensors import dtype_of
from triage.reducers.language import Feeds, Hints
from triage.samples.values import example
from triage.trials.mlir_tool import entry_function


def _example_for(value: Value, dynamic: int) -> Array | None:
    shaped = Shaped.of(value.type)
    if shaped is None or (dtype := dtype_of(shaped.element)) is None:
        return None
    return example(str(value.id), [dynamic if size is None else size for size in shaped.dims], dtype)


@dataclass(frozen=True)
class MlirProgram:
    module: Module
    hints: Hints = field(default_factory=Hints)
    feeds: Feeds | None = None
    """By value id. None if the failure comes before the module runs."""
    function: str | None = None
    """The one that is run."""

    @cached_property
    def text(self) -> str:
        return mlir_files.generic_text(self.module)

    @cached_property
    def entry_points(self) -> list[Op]:
        return mlir_cuts.entry_points(self.module)

    @cached_property
    def functions(self) -> list[Op]:
        return [op for op in self.module.root.walk() if op.is_function]

    @cached_property
    def inputs(self) -> dict[Hashable, Array | None]:
        """The data to run it on, with None for an argument that none can be found for."""
        function = entry_function(self.module, self.function)
        if self.feeds is None or function is None:
            return {}
        args = function.blocks[0].args
        given = {arg.id: self.feeds.get(arg.id) for arg in args}
        # A size that the failing run had is the likeliest to show the failure again.
        sizes = [
            array.shape[0]
            for key in list(self.feeds.values)[:1]
            if (array := self.feeds.get(key)) is not None and array.ndim
        ]
        return {
            arg.id: _example_for(arg, dynamic=(sizes or [2])[0]) if given[arg.id] is None else given[arg.id]
            for arg in args
        }

    def with_module(self, module: Module) -> "MlirProgram":
        return replace(self, module=module)

    def edited(self, edit: Callable[[Op], Op], entry_points_only: bool = False) -> "MlirProgram":
        """The program with each function edited. Only an entry point's signature may change."""
        free = {function.id for function in self.entry_points}

        def change(op: Op) -> list[Op]:
            if not op.is_function or (entry_points_only and op.id not in free):
                return [op]
            return [mlir_cuts.swept(edit(op), mlir_cuts.used_ids(op), arguments=op.id in free)]

        return self.with_module(self.module.rewritten(change))
