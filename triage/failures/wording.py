"""What is left of a message once everything that varies between occurrences is gone."""

import re

_VARYING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r""":? ?(?:%[\w#:, %]{1,200} = )?"\w+\.[\w.]+"\(.*""", ""),  # an op's text, which newer releases append
        (r" that was explicitly marked illegal", ""),
        (r"\[Caused by .*|Please feel free to .*|https?://\S+", ""),
        (r"(?<![\w<])(?:[A-Za-z]:)?[\w.~-]{0,100}(?:[/\\][\w.+@~-]+){2,}(?::\d+)*", "PATH"),
        (r"'?[\w.-]{1,100}\.(?:mlir|mlirbc|onnx|vmfb|npy|bin|py)\b'?", "PATH"),
        (r", did you mean .*", ""),
        (r"0x[0-9a-fA-F]+", "N"),
        (r"[%@^][\w$.#-]+", "_"),
    )
]
_SHAPED = re.compile(r"[!#][\w.]+<|\b(?:tensor|memref|vector|affine_map|dense|array)<")
_NUMBERS = re.compile(r"(?<![A-Za-z\d])-?\d+(?:\.\d+)?(?:e[+-]?\d+)?(?:x[\d?]+)*|(?<=\b[usdt])\d+\b")
_LISTS = re.compile(r"[\[({](?:[N?_, x]|None|T){0,400}[\])}]")


def _without_types(text: str) -> str:
    kept = []
    while found := _SHAPED.search(text):
        depth, end = 1, found.end()
        while end < len(text) and depth:
            depth += (text[end] == "<") - (text[end] == ">" and text[end - 1] != "-")
            end += 1
        kept += [text[: found.start()], "T"]
        text = text[end:]
    return "".join(kept) + text


def essence(message: str) -> str:
    """The first line of a message without names, shapes, numbers, paths and addresses."""
    text = message.strip().partition("\n")[0][:600]
    for pattern, replacement in _VARYING:
        text = pattern.sub(replacement, text)
    text = _LISTS.sub("[]", _NUMBERS.sub("N", _without_types(text)))
    return " ".join(text.split()).rstrip(" .:;,")[:160]
