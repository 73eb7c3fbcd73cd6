"""What a PyTorch script's text tells of its export, before it is run."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_ROUTES = {
    "onnx": ("torch.onnx.export",),
    "turbine": ("iree.turbine.aot.export",),
    "direct": ("torch_mlir.fx.export_and_import", "torch.export.export"),
}
FX_IMPORTERS = {"iree": "iree.compiler.extras.fx_importer", "torch-mlir": "torch_mlir.extras.fx_importer"}
_MOST_MODULES = 50


@dataclass(frozen=True)
class ScriptExport:
    route: str = ""
    """Empty if it calls no export."""
    libraries: tuple[str, ...] = ()
    """The modules of iree-turbine, IREE and torch-mlir that it imports its program with."""
    goes_on: bool = False
    """It does more to a program once torch.export has made it."""

    def uses(self, package: str) -> bool:
        return any(name.startswith(f"{package}.") for name in self.libraries)


def _names_in(tree: ast.AST) -> Iterator[str]:
    """Yield the full names of what a script imports and what it calls."""
    known: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            known |= {each.asname: each.name for each in node.names if each.asname}
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            known |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
            known |= {"export": known.pop("*").replace("*", "export")} if "*" in known else {}
            yield node.module or ""
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        first, dot, rest = ast.unparse(call.func).partition(".")
        yield known.get(first, first) + dot + rest


def export_in(script: Path) -> ScriptExport:
    """The modules beside it that it imports count too."""
    files, names = [script], set[str]()
    for file in files:
        # Python itself says what is wrong with a script, when that is run.
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            found = set(_names_in(ast.parse(file.read_bytes())))
            modules = (name for name in sorted(found - names) if name.replace(".", "").isidentifier())
            beside = (script.parent / f"{name.replace('.', '/')}.py" for name in modules)
            files += [each for each in beside if each.is_file() and each not in files][: _MOST_MODULES - len(files)]
            names |= found
    route = next((route for route, calls in _ROUTES.items() if names & set(calls)), "")
    libraries = ["iree.turbine"] * any(name.startswith("iree.turbine") for name in names)
    libraries += ["torch_mlir.fx"] * ("torch_mlir.fx.export_and_import" in names)
    libraries += [module for module in FX_IMPORTERS.values() if f"{module}.FxImporter" in names]
    decomposes = any(name.endswith(".run_decompositions") for name in names)
    return ScriptExport(route, tuple(libraries), decomposes or bool(libraries) or route == "onnx")
