"""The table of the kinds of failure. docs/classify.md says what each one means."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    owner: str | None = None
    """Whose fault it usually is, where the rule does not say."""
    is_cacheable: bool = True
    """False if the machine can cause it. Such a result is never reused."""
    reducible: bool = True
    has_culprit: bool = True
    """Whether an op of a valid program can be to blame. Only then is there a pass or an owner to look for."""
    hides_its_cause: bool = False
    """Whether an unrelated defect in the same op would read the same."""
    title: str | None = None
    """An issue's title, over `op` and `tool`. Without one, the message is the title."""
    action: str | None = None
    """What the user should do, where the kind alone decides that."""


def _the_users(action: str, *, is_cacheable: bool = True, reducible: bool = True, title: str | None = None) -> Kind:
    return Kind(
        owner="user", is_cacheable=is_cacheable, reducible=reducible, has_culprit=False, title=title, action=action
    )


KINDS = {
    "environment": _the_users("fix-environment", is_cacheable=False, reducible=False),
    "model-error": _the_users("fix-model"),
    "unsupported-export-op": Kind(title="Exporting {op} is not supported"),
    "export-error": Kind(title="Exporting {op} fails"),
    "invalid-model": _the_users("fix-model", title="The model is invalid at {op}"),
    "import-error": Kind(owner="torch-mlir", title="Importing {op} fails"),
    "parse-error": _the_users("fix-model"),
    "bad-flag": _the_users("change-settings"),
    "unsupported-op": Kind(hides_its_cause=True, title="Failure to legalize {op}"),
    "unsupported-type": Kind(hides_its_cause=True, title="Unsupported element type in {op}"),
    "linalg-shape-mismatch": Kind(title="{op} lowers to a linalg.generic whose operand shapes do not match"),
    "verifier-error": Kind(title="{op} is lowered to invalid IR"),
    "codegen-error": Kind(owner="iree", title="Code generation fails for {op}"),
    "resource-limit": Kind(owner="iree", title="The code for {op} exceeds a limit of the target"),
    "link-error": Kind(owner="iree", title="The code for {op} does not link"),
    "crash": Kind(),
    "timeout": Kind(is_cacheable=False, title="{tool} does not finish"),
    "out-of-memory": Kind(is_cacheable=False, reducible=False, has_culprit=False, action="fix-environment"),
    "version-mismatch": _the_users("fix-environment", reducible=False),
    "bad-input": _the_users("change-settings"),
    "runtime-error": Kind(owner="iree", title="The module for {op} fails at run time"),
    "numerics": Kind(title="Wrong results from {op}"),
    "slow": Kind(owner="iree", is_cacheable=False),
    "too-big": Kind(owner="user", title="The module for {op} is past its budget", action="change-settings"),
    "unknown": Kind(),
}
LOST_STATE = _the_users("fix-model", reducible=False, title="A later call gives wrong results")
"""Wrong numbers whose reason is `state`. No op is to blame."""


TOO_BIG_WHEN_RUN = _the_users("change-settings", reducible=False)
"""Too much memory at dynamic sizes. Only a run shows that, and not which op takes it."""
