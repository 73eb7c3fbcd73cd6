"""The packages that make up one release of a project, and that work together."""

import sys
from collections.abc import Sequence
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from triage.toolchains.index import has_old_iree_name

LATEST = "latest"
IREE_COMPANIONS = ("onnx", "sympy")
_IREE_RENAMED = "2024-11-15"
_TORCH_RELEASED = {
    "2.0.0": "2023-03-15", "2.0.1": "2023-05-08", "2.1.0": "2023-10-04", "2.1.1": "2023-11-15", "2.1.2": "2023-12-14",
    "2.2.0": "2024-01-30", "2.2.1": "2024-02-22", "2.2.2": "2024-03-27", "2.3.0": "2024-04-24", "2.3.1": "2024-06-05",
    "2.4.0": "2024-07-24", "2.4.1": "2024-09-04", "2.5.0": "2024-10-17", "2.5.1": "2024-10-29", "2.6.0": "2025-01-29",
    "2.7.0": "2025-04-23", "2.7.1": "2025-06-04", "2.8.0": "2025-08-06", "2.9.0": "2025-10-15", "2.9.1": "2025-11-12",
    "2.10.0": "2026-01-21", "2.11.0": "2026-03-23", "2.12.0": "2026-05-13", "2.12.1": "2026-06-17",
}  # fmt: skip
"""Later releases work with today's transformers and onnxscript."""
_TIME_TO_CATCH_UP = timedelta(days=30)
_LAST_PYTHON_OF_AUTO_GPTQ = (3, 11)


def _names(requirements: Sequence[str]) -> set[str]:
    return {canonicalize_name(Requirement(text).name) for text in requirements}


def date_of_companions(torch: str) -> str | None:
    """The day whose transformers, onnx and numpy go with an old release of torch."""
    if torch == LATEST:
        return None
    days = (day for known, day in _TORCH_RELEASED.items() if Version(known) == Version(Version(torch).base_version))
    return next((str(date.fromisoformat(day) + _TIME_TO_CATCH_UP) for day in days), None)


def python_for(requirements: Sequence[str]) -> str | None:
    """The version of Python that these packages need, if it is not this one."""
    if "auto-gptq" in _names(requirements) and sys.version_info[:2] > _LAST_PYTHON_OF_AUTO_GPTQ:
        return ".".join(map(str, _LAST_PYTHON_OF_AUTO_GPTQ))
    return None


def _of_torch(version: str, more: Sequence[str]) -> tuple[str, ...]:
    def is_before(release: str) -> bool:
        return version != LATEST and Version(version) < Version(release)

    torch = "torch" if version == LATEST else f"torch=={version}"
    # numpy 2 came out while torch 2.3 was the latest, and the onnx and transformers of that time fail with it.
    numpy = "numpy<2" if is_before("2.4") and "numpy" not in _names(more) else "numpy"
    # onnxscript serves the dynamo exporter, which torch.onnx.export has had since 2.5.
    exporter = () if is_before("2.5") else ("onnxscript",)
    return (torch, "transformers", "onnx", numpy, "ml_dtypes", *exporter, *more)


def _of_iree(version: str, as_of: str | None) -> tuple[str, ...]:
    is_old = (as_of or "") < _IREE_RENAMED if version == LATEST else has_old_iree_name(version)
    prefix = "iree" if is_old else "iree-base"
    if version == LATEST:
        return (f"{prefix}-compiler", f"{prefix}-runtime", *IREE_COMPANIONS)
    # Not every release has a runtime of its number: 3.7.1 goes with 3.7.0. For a nightly, `<=` would pass over
    # its own runtime, which is a pre-release, and take the last stable one.
    bound = "==" if Version(version).is_prerelease else "<="
    return (f"{prefix}-compiler=={version}", f"{prefix}-runtime{bound}{version}", *IREE_COMPANIONS)


def requirements_of(project: str, version: str, *, as_of: str | None, for_export: Sequence[str]) -> tuple[str, ...]:
    if project == "torch":
        return _of_torch(version, for_export)
    if project == "torch-mlir":
        return ("torch-mlir" if version == LATEST else f"torch-mlir=={version}", "onnx")
    return _of_iree(version, as_of)
