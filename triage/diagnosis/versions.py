"""MLIR that this release refuses, but another accepts, was written for that one's dialects. It is not invalid."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from triage.diagnosis.inquiry import Inquiry
from triage.failures.reason import Reason
from triage.pipeline.mlir_tool import MlirTool, iree_opt
from triage.system.errors import TriageError
from triage.toolchains.index import release_order, releases

_ANY_RELEASE_REFUSES = re.compile(
    r"undeclared SSA|redefinition of|different type than prior|unexpected character|doesn't match function result"
)
_MOST_RELEASES = 4


def applies(inquiry: Inquiry) -> bool:
    failure = inquiry.failure
    is_refused = failure.kind == "parse-error" or (
        failure.kind == "invalid-model" and failure.signature != failure.kind
    )
    if inquiry.case.format != "mlir" or failure.stage != "iree-compile" or not is_refused:
        return False
    names_a_dialect = bool(failure.op or re.search(r"dialect|attribute|operation|custom op", failure.message))
    return names_a_dialect and not _ANY_RELEASE_REFUSES.search(failure.message) and "weights" not in failure.advice


def _to_try(inquiry: Inquiry) -> list[str]:
    """The latest, the oldest, and some evenly between. Each costs a download."""
    using = inquiry.toolchain.iree.version
    others = [each for each in releases("iree", inquiry.toolchain.spec.find_links) if each != using]
    others.sort(key=lambda each: release_order("iree", each), reverse=True)
    places = (round(step * (len(others) - 1) / (_MOST_RELEASES - 1)) for step in range(_MOST_RELEASES))
    return list(dict.fromkeys(others[place] for place in places)) if others else []


def _accepts(inquiry: Inquiry, release: str | None) -> bool:
    assert inquiry.run.mlir
    toolchain = inquiry.toolchain.variant("iree", release) if release else inquiry.toolchain
    with suppress(TriageError):
        return MlirTool(iree_opt(toolchain.iree)).convert(inquiry.run.mlir, Path("/dev/null"))
    return False


def find_its_release(inquiry: Inquiry) -> Iterator[Inquiry]:
    if _accepts(inquiry, None):
        return
    with suppress(TriageError):
        if release := next((each for each in _to_try(inquiry) if _accepts(inquiry, each)), None):
            using, what = inquiry.toolchain.iree.version, inquiry.failure.op or "The program"
            text = f"{what} is written for another release: IREE {release} reads the file, and {using} does not."
            reason = Reason("version", release, text, condition=f"on IREE {using}", change=f"on IREE {release}")
            advice = f"Use `--iree {release}`, or write the file again with tools that go with IREE {using}."
            failure = replace(inquiry.failure, kind="version-mismatch", reason=reason, advice=advice)
            yield replace(inquiry, failure=failure.blamed_on("unknown", f"IREE {release} reads it", verified=False))
