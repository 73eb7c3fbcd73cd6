"""The environment's variables: which of their values may be published, and where a text shows the others."""

import json
import os
import re
from collections.abc import Iterable
from urllib.parse import quote

LONG_FROM = 8
"""A value of so many characters is in no text by chance."""

_HARMLESS_NAMES = re.compile(r"LANG(UAGE)?|LC_[A-Z]+|(COLOR)?TERM|TZ|GITHUB_(SERVER_URL|EVENT_NAME)|RUNNER_(OS|ARCH)")
_HARMLESS_VALUES = re.compile(
    r"-?\d{1,3}|true|false|yes|no|on|off|none|auto|default|latest|main|utf-?8|linux|x86[_-]64|python3?"
    r"|v?\d{1,8}\.\d{1,4}(\.\d{1,3})?((rc|dev)\d+)?(\+cpu)?"  # a version
    r"|(b?f|[su]?i|fp|b?float|u?int)\d\d?|cpu|host|generic|llvm-cpu|vmvx|cuda|rocm|hip|vulkan|metal|gfx\w{3,4}|sm_\d+"
    r"|(py)?torch|torch-mlir|onnx|iree(-[a-z]+){0,2}|dynamo|torchscript|direct|local(-sync|-task)?"
    r"|(https://)?github\.com/?",
    re.IGNORECASE,
)
_COMPILER_FLAG = re.compile(r"--(iree|mlir)-[a-z0-9-]+(=(?P<value>.*))?")


def _is_harmless(value: str) -> bool:
    """Tell whether a variable's value may be published.

    A path is removed as a path, which leaves the name of a file for the reader.
    """
    flags = [_COMPILER_FLAG.fullmatch(word) for word in value.split()]
    if all(flag and _is_harmless(flag["value"] or "") for flag in flags):
        return True
    is_a_path = all(part.startswith("/") and os.path.exists(part) for part in value.split(os.pathsep))
    return is_a_path or bool(_HARMLESS_VALUES.fullmatch(value))


def private_values() -> set[str]:
    """Each with its lines, and as Python, JSON and a URL spell it."""
    values = {value.strip() for name, value in os.environ.items() if not _HARMLESS_NAMES.fullmatch(name)}
    values = {value for value in values if not _is_harmless(value)}
    lines = {line.strip() for value in values for line in value.splitlines() if len(line.strip()) >= LONG_FROM}
    return {form for v in values | lines for form in (v, repr(v)[1:-1], json.dumps(v)[1:-1], quote(v, safe=""))}


def pattern_for(values: Iterable[str]) -> re.Pattern[str]:
    """Make the pattern that finds these values.

    A short value, or a plain word, counts only where it stands alone. So an op of the same name stays.
    """

    def one(value: str) -> str:
        text = re.escape(value)
        if len(value) < 4:
            return rf"""(?<=['"]){text}(?=\\?['"])|(?<=\w=){text}(?![\w.-])"""
        if len(value) < LONG_FROM or re.fullmatch(r"[A-Za-z][a-z]+", value):
            return rf"(?<!\w)(?<!\w\.)(?<!::){text}(?!\w)"
        return text

    return re.compile("|".join(map(one, sorted(values, key=len, reverse=True))) or "(?!)")


def shown_in(text: str, short_too: bool) -> tuple[str, ...]:
    values = (value for value in private_values() if (short_too or len(value) >= LONG_FROM) and value in text)
    return tuple(sorted(value for value in values if pattern_for([value]).search(text)))
