"""What a log says around its errors: versions, commands, and which tool was speaking."""

import re

from triage.stages import TOOL_STAGES

_VERSIONS = (
    ("iree", re.compile(r"IREE compiler version (\d[\w.+]*)")),
    ("iree", re.compile(r"\biree[-_](?:base[-_])?compiler(?:==|[ -]+)(\d+\.\d[\w.+]*)")),
    ("iree", re.compile(r"\b(?:candidate|iree)-(\d+\.\d[\w.]*)")),
    ("iree-commit", re.compile(r"IREE compiler version \S+ @ ([0-9a-f]{7,40})")),
    ("iree-runtime", re.compile(r"\biree[-_](?:base[-_])?runtime(?:==|[ -]+)(\d+\.\d[\w.+]*)")),
    ("torch-mlir", re.compile(r"\btorch[-_]mlir(?:==| +)(\d{6,}[\w.+]*)")),
    ("torch", re.compile(r"(?:PyTorch version: |\btorch(?:==| +))(\d+\.\d[\w.+]*)")),
    ("onnx", re.compile(r"\bonnx(?:==| +)(\d+\.\d[\w.+]*)")),
    ("transformers", re.compile(r"\btransformers(?:==| +)(\d+\.\d[\w.+]*)")),
)
_TOOLS = "|".join(TOOL_STAGES)
_COMMAND = re.compile(
    rf"(?:[$+%] |Run |\d+\.\s+Program arguments: |Command: )?(?P<command>(?:\S{{0,500}}[/\\])?(?P<tool>{_TOOLS})"
    r"(?:\.exe)? +(?:-|\S+\.(?:mlir|onnx)).*)"
)
_SPEAKER = re.compile(rf"(?:triage: )?(?:\S{{0,500}}[/\\])?({_TOOLS})(?:\.exe)?(?::| was| timed| exce| exited)")
_TELLING = re.compile(r"(?<![\w/-])(?:error|fatal|failed|panic)(?![\w/-])(?!\W*0\b)", re.IGNORECASE)
_NOT_TELLING = re.compile(r"(?i)\b(?:0|no|without) (?:errors?|failed)|warning|expected-error")


CONTEXT_CUES = (
    "error", "fatal", "fail", "panic", "exec @", "iree-", "iree_c", "iree_r", "iree_b", "iree compiler", "candidate-",
    "torch-mlir", "torch_mlir", "torch ", "torch=", "onnx ", "onnx=", "transformers", "commit ",
)  # fmt: skip
"""A line with none of these, in any case, says nothing to `Context`."""


class Context:
    def __init__(self) -> None:
        self.versions: dict[str, str] = {}
        self.commands: dict[str, str] = {}
        """The latest command of each stage."""
        self.telling: str | None = None
        """The first line that speaks of an error, for a log that no rule knows."""
        self.last_stage: str | None = None
        self._previous = ""

    def see(self, line: str) -> None:
        if line.startswith("```"):
            return
        if line.startswith("EXEC @"):
            self.last_stage = "inference"
        elif (
            "iree" in line
            or "torch" in line
            or "IREE" in line
            or "onnx" in line
            or "orch v" in line
            or "transf" in line
        ):
            for name, pattern in _VERSIONS:
                if name not in self.versions and (found := pattern.search(line)):
                    self.versions[name] = found[1].rstrip(".")
            if command := _COMMAND.match(line):
                self.last_stage = TOOL_STAGES[command["tool"]]
                self.commands[self.last_stage] = command["command"]
        elif self._previous == "torch-mlir" and (commit := re.match(r"commit ([0-9a-f]{7,40})", line)):
            self.versions["torch-mlir-commit"] = commit[1]
        if self.telling is None and _TELLING.search(line) and not _NOT_TELLING.search(line):
            self.telling = line
        self._previous = line or self._previous

    def ends_in_mid_run(self) -> bool:
        return self._previous.startswith("EXEC @") and "--output" not in self.commands.get("inference", "")


def stage_named_in(lines: list[str]) -> str | None:
    """The stage whose tool names itself in an event."""
    for line in lines[:6]:
        if found := _COMMAND.match(line):
            return TOOL_STAGES[found["tool"]]
        if found := _SPEAKER.match(line):
            return TOOL_STAGES[found[1]]
    return None
