"""Finding, installing and describing tools, and the flags that each version understands."""

from triage.toolchains.toolchain import Toolchain, ToolchainSpec
from triage.toolchains.tools import Tools

__all__ = ["Toolchain", "ToolchainSpec", "Tools"]
