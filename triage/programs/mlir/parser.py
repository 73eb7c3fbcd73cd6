"""A parser of MLIR's generic form.

Only the structure is parsed. Types and attributes are taken as balanced text, so that every dialect of
every version comes back exactly as it was read, which a library that interprets them cannot promise.
"""

import re
from collections import ChainMap
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from triage.programs.mlir.ir import Attributes, Block, Op, Region, Value

T = TypeVar("T")

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_SPACE = re.compile(r"(?:\s+|//[^\n]*)*+")
_PIECE = re.compile(rf'{_STRING}|->|[#!][\w$.-]+|[^"<>()\[\]{{}},\s#!-]+|[\s\S]')
_QUOTED = re.compile(_STRING)
_KEY = re.compile(rf"{_STRING}|[\w$.-]+")
_VALUE = re.compile(r"%[\w$.-]+(?:#\d+)?")
_RESULT = re.compile(r"(%[\w$.-]+)(?::(\d+))?")
_LABEL = re.compile(r"\^[\w$.-]+")
# A printer indents the further lines of an alias, such as a #util.composite, and closes its list on the last.
_ALIAS = re.compile(r"^([#!][\w$.-]+) = (.*(?:\n[ \]].*)*)$", re.MULTILINE)
# An alias stands for a whole `loc(...)`, and is itself written inside one.
_LINE = re.compile(r'(?:loc\()+"([^"]*)":(\d+):\d+')
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}


class ParseError(ValueError):
    pass


class _Parser:
    def __init__(self, text: str, source: str) -> None:
        self.aliases = dict(_ALIAS.findall(text))
        self.text = _ALIAS.sub("", text)
        self.source = source
        self.at = 0
        self.ids = count(1)
        self.scope: ChainMap[str, int] = ChainMap()
        self.used_early: dict[str, int] = {}

    def peek(self, token: str) -> bool:
        space = _SPACE.match(self.text, self.at)
        self.at = space.end() if space else self.at
        return self.text.startswith(token, self.at)

    def take(self, token: str) -> bool:
        found = self.peek(token)
        self.at += len(token) * found
        return found

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise ParseError(f"expected {token} before {self.text[self.at : self.at + 60]!r}")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str]:
        self.peek("")
        if not (found := pattern.match(self.text, self.at)):
            raise ParseError(f"unexpected {self.text[self.at : self.at + 60]!r}")
        self.at = found.end()
        return found

    def items(self, item: Callable[[], T], closer: str) -> tuple[T, ...]:
        found: list[T] = []
        while not self.take(closer):
            if found:
                self.expect(",")
            found.append(item())
        return tuple(found)

    def expanded(self, text: str) -> str:
        if "#" not in text and "!" not in text:
            return text
        return "".join(self.expanded(self.aliases[p]) if p in self.aliases else p for p in _PIECE.findall(text))

    def balanced(self, ends_at_space: bool = False) -> str:
        """Read the text up to a comma or a closing bracket that is not inside brackets."""
        self.peek("")
        start = self.at
        open_: list[str] = []
        for piece in _PIECE.finditer(self.text, start):
            token = piece[0]
            if not open_ and (token in (",", ")", "]", "}") or (ends_at_space and token.isspace())):
                break
            if token in _CLOSERS:
                open_.append(_CLOSERS[token])
            elif open_ and token == open_[-1]:
                open_.pop()
            self.at = piece.end()
        if open_ or self.at == start:
            raise ParseError(f"unbalanced {self.text[start : start + 60]!r}")
        return self.expanded(self.text[start : self.at].rstrip())

    def attributes(self) -> Attributes:
        return self.items(lambda: (self.match(_KEY)[0], self.balanced() if self.take("=") else ""), "}")

    def location(self) -> int | None:
        text = self.balanced(ends_at_space=True) if self.peek("loc(") else ""
        found = _LINE.match(text)
        return int(found[2]) if found and found[1] == self.source else None

    def define(self, name: str, type_: str) -> Value:
        self.scope[name] = self.used_early.pop(name, 0) or next(self.ids)
        return Value(self.scope[name], type_)

    def use(self, name: str, type_: str) -> Value:
        known = self.scope.get(name) or self.used_early.setdefault(name, next(self.ids))
        return Value(known, type_)

    def argument(self) -> Value:
        name = self.match(_VALUE)[0]
        self.expect(":")
        return self.define(name, self.balanced().partition(" loc(")[0])

    def region(self) -> Region:
        self.expect("{")
        self.scope = self.scope.new_child()
        blocks = []
        while not self.take("}"):
            label, args = "^bb0", tuple[Value, ...]()
            if self.peek("^"):
                label = self.match(_LABEL)[0]
                args = self.items(self.argument, ")") if self.take("(") else ()
                self.expect(":")
            ops = []
            while not self.peek("^") and not self.peek("}"):
                ops.append(self.op())
            blocks.append(Block(label, args, tuple(ops)))
        self.scope = self.scope.parents
        return tuple(blocks)

    def op(self) -> Op:
        identity = next(self.ids)
        groups = self.items(lambda: self.match(_RESULT), "=") if self.peek("%") else ()
        names = [n for g in groups for n in ([f"{g[1]}#{i}" for i in range(int(g[2]))] if g[2] else [g[1]])]
        name = self.match(_QUOTED)[0][1:-1]
        self.expect("(")
        operands = self.items(lambda: self.match(_VALUE)[0], ")")
        successors = self.items(lambda: self.match(_LABEL)[0], "]") if self.take("[") else ()
        properties: Attributes = ()
        if self.take("<{"):
            properties = self.attributes()
            self.expect(">")
        regions = self.items(self.region, ")") if self.take("(") else ()
        attributes = self.attributes() if self.take("{") else ()
        self.expect(":")
        self.expect("(")
        operand_types = self.items(self.balanced, ")")
        self.expect("->")
        result_types = self.items(self.balanced, ")") if self.take("(") else (self.balanced(ends_at_space=True),)
        if len(operands) != len(operand_types) or len(names) != len(result_types):
            raise ParseError(f"{name} does not have a type for each value")
        uses = tuple(map(self.use, operands, operand_types))
        results = tuple(map(self.define, names, result_types))
        return Op(identity, name, results, uses, successors, properties, regions, attributes, self.location())


def parse(text: str, source: str = "") -> Op:
    """The one top-level op. Locations in the file named `source` become the ops' lines."""
    parser = _Parser(text, source)
    try:
        root = parser.op()
    except RecursionError:
        raise ParseError("regions are nested too deeply") from None
    parser.peek("")
    if parser.at < len(parser.text) or parser.used_early:
        raise ParseError(f"more than one top-level op, or undefined values {list(parser.used_early)}")
    return root


def split_list(text: str) -> tuple[str, ...]:
    """The items of an array attribute."""
    parser = _Parser(text, "")
    parser.expect("[")
    return parser.items(parser.balanced, "]")
