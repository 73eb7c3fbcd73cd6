"""The table of the kinds of failure. docs/classify.md says what each one means."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    owner: str | None = None
    """Whose fault it usually is, where the rule does not say."""
    lasts: bool = True
    """False if the machine can cause it. Such a result is never reused."""
    reducible: bool = True
    has_culprit: bool = True
    """Whether an op of a valid program can be to blame. Only then is there a pass or an owner to look for."""
    hides_its_cause: bool = False
    """Whether an unrelated defect in the same op would read the same."""
    title: str | None = None
    """An issue's title, over `op` and `tool`. Without one, the message is the title."""


KINDS = {
    "environment": Kind(owner="user", lasts=False, reducible=False, has_culprit=False),
    "model-error": Kind(owner="user", has_culprit=False),
    "unsupported-export-op": Kind(title="Exporting {op} is not supported"),
    "export-error": Kind(),
    "invalid-model": Kind(owner="user", has_culprit=False),
    "import-error": Kind(owner="torch-mlir"),
    "parse-error": Kind(owner="user", has_culprit=False),
    "bad-flag": Kind(owner="user", has_culprit=False),
    "unsupported-op": Kind(hides_its_cause=True, title="Failure to legalize {op}"),
    "unsupported-type": Kind(hides_its_cause=True),
    "linalg-shape-mismatch": Kind(title="{op} lowers to a linalg.generic whose operand shapes do not match"),
    "verifier-error": Kind(),
    "codegen-error": Kind(owner="iree"),
    "resource-limit": Kind(owner="iree"),
    "link-error": Kind(owner="iree"),
    "crash": Kind(),
    "timeout": Kind(lasts=False, title="{tool} does not finish"),
    "out-of-memory": Kind(lasts=False, reducible=False, has_culprit=False),
    "version-mismatch": Kind(owner="user", reducible=False, has_culprit=False),
    "bad-input": Kind(owner="user", has_culprit=False),
    "runtime-error": Kind(owner="iree"),
    "numerics": Kind(title="Wrong results from {op}"),
    "unknown": Kind(),
}
