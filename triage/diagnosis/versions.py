"""MLIR that this release refuses, but another accepts, was written for that one's dialects. It is not invalid."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from triage.diagnosis.inquiry import Inquiry
from triage.failures.reason import Reason
from triage.narrowing import Boundary, narrow
from triage.system.errors import TriageError
from triage.toolchains import Toolchain
from triage.toolchains.index import releases
from triage.trials.mlir_tool import MlirTool, iree_opt
from triage.verdicts import Outcome

_NAMES_A_DIALECT = re.compile(r"dialect|attribute|operation|custom op|' op ")
_ANY_RELEASE_REFUSES = re.compile(r"undeclared SSA|redefinition of|different type than prior|match function result")
_RELEASES_BACK = (0, 5, 10, 14, 20)
"""These are tried, counted from the latest, before the file counts as invalid. Each costs a download."""


def applies(inquiry: Inquiry) -> bool:
    failure = inquiry.failure
    if not inquiry.case.is_mlir or failure.stage != "iree-compile":
        return False
    may_be_refused = failure.kind in ("parse-error", "verifier-error", "unknown")
    is_about_an_op = failure.op or _NAMES_A_DIALECT.search(failure.message)
    return may_be_refused and bool(is_about_an_op) and not _ANY_RELEASE_REFUSES.search(failure.message)


def _reading(inquiry: Inquiry, toolchain: Toolchain) -> Outcome:
    """PASSES if these tools parse and verify the program."""
    assert inquiry.run.mlir
    with suppress(TriageError):
        is_read = MlirTool(iree_opt(toolchain.iree)).convert(inquiry.run.mlir, Path("/dev/null"))
        return Outcome.PASSES if is_read else Outcome.SAME
    return Outcome.DIFFERENT


def _with_the_release(inquiry: Inquiry, release: str) -> Inquiry:
    using, what = inquiry.toolchain.iree.version, inquiry.failure.op or "The program"
    text = f"{what} is written for another release: IREE {release} reads the file, and {using} does not."
    reason = Reason("version", release, text, condition=f"on IREE {using}", change=f"on IREE {release}")
    advice = f"Use `--iree {release}`, or write the file again with tools that go with IREE {using}."
    failure = replace(inquiry.failure, kind="version-mismatch", reason=reason, advice=advice)
    return replace(inquiry, failure=failure.blamed_on("unknown", f"IREE {release} reads it", verified=False))


def find_its_release(inquiry: Inquiry) -> Iterator[Inquiry]:
    """Tries the latest release and some older ones. Then it closes in on the last that reads it."""
    if _reading(inquiry, inquiry.toolchain) is not Outcome.SAME:
        return
    with suppress(TriageError):
        known = releases("iree", inquiry.toolchain.spec.find_links)

        def probe(index: int) -> Outcome:
            if known[index] == inquiry.toolchain.iree.version:
                return Outcome.SAME
            return _reading(inquiry, inquiry.toolchain.variant("iree", known[index]))

        refusing = None
        for index in (len(known) - 1 - back for back in _RELEASES_BACK if back < len(known)):
            if probe(index) is Outcome.PASSES:
                yield _with_the_release(inquiry, known[index])
                if refusing is not None:
                    yield _with_the_release(inquiry, known[narrow(Boundary(index, refusing), probe).passing])
                return
            refusing = index
