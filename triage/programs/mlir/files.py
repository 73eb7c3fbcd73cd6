"""Read and write MLIR text while the weights stay on disk, and tell which other files it makes a tool open."""

import io
import mmap
import os
import re
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from itertools import islice
from pathlib import Path

from triage.programs.mlir.ir import Attributes, Blob, Module, Op, Value
from triage.system.files import copy_range, replacing

LARGE = 2048
"""Hexadecimal digits above which a blob is a weight."""

RESOURCE = re.compile(r'dense_resource<("[^"]*"|[^>]+)>')
BYTECODE = b"ML\xefR"
_STRING_OR_COMMENT = re.compile(rb'("(?:[^"\\\n]++|\\.)*+")|//[^\n]*')
_BLOCK = 1 << 22
_LONG_HEX = re.compile(rb'"0x[0-9A-Fa-f]{%d}' % LARGE)
_ENTRY = re.compile(r'("[^"\n]*"|[\w$.-]+): *"(0x[0-9A-Fa-f]*|@\d+)"')

_GAP = r"(?:\s|//[^\n]*)*+"
_STRING = re.compile(rf'"((?:[^"\\\n]++|\\.)*+)"(?P<line>(?={_GAP}:{_GAP}\d))?|//[^\n]*')
_LINKED = re.compile(rf'(?:path|link|librar\w+|file\w*)"?{_GAP}={_GAP}\[?[^\]\n=]*?"([^"\n]*[/\\][^"\n]*)"')
_WRITTEN = re.compile(rf'static_library_output"?{_GAP}={_GAP}"([^"\n]+)"')
_IN_BYTECODE = re.compile(rb"(?<![ -~])[ -~]{0,4096}/[ -~]{1,4096}\0")
_OP_NAME = re.compile(rb'"(onnx\.\w+)"|= "?([a-z_]+\.[\w.]+)')
_NO_WORK = re.compile(r"onnx\.Constant|tensor\.(empty|dim)|linalg\.(fill|index)|arith\.|math\.|torch\.(constant|prim)")


def head_of(path: Path) -> bytes:
    """The start of a program, without its comments."""
    try:
        with path.open("rb") as stream:
            head = stream.read(1 << 20)
    except OSError:
        return b""
    return head if head.startswith(BYTECODE) else _STRING_OR_COMMENT.sub(rb"\1", head)


def is_imported_onnx(path: Path) -> bool:
    return bool(re.search(rb'["\0]onnx\.[A-Z]|torch\.onnx_meta\.', head_of(path)))


def _lean(path: Path) -> tuple[str, list[Blob]]:
    """The text with `"@N"` in place of each long hexadecimal string, and where those are."""
    text, blobs = io.BytesIO(), list[Blob]()
    with path.open("rb") as stream:
        while block := stream.read(_BLOCK):
            base, at = stream.tell() - len(block), 0
            while found := _LONG_HEX.search(block, at):
                text.write(block[at : found.start()] + b'"@%d"' % len(blobs))
                start = base + found.start() + 1
                at = found.end()
                while (end := block.find(b'"', at)) < 0:
                    base, block, at = base + len(block), stream.read(_BLOCK), 0
                    if not block:
                        return text.getvalue().decode(errors="replace"), blobs
                blobs.append(Blob(path, start, base + end - start))
                at = end + 1
            # A string that starts this close to the block's end is looked at again with the next block.
            again = max(at, len(block) - LARGE - 3) if len(block) == _BLOCK else len(block)
            text.write(block[at:again])
            stream.seek(base + again)
    return text.getvalue().decode(errors="replace"), blobs


def split(path: Path, resources: MutableMapping[str, str | Blob]) -> str:
    """The file's ops, on the same lines, with all blobs moved into `resources`."""
    text, blobs = _lean(path)
    body, _, section = text.partition("\n{-#")
    for name, value in _ENTRY.findall(section):
        resources[name] = blobs[int(value[1:])] if value.startswith("@") else value

    def as_resource(found: re.Match[str]) -> str:
        blob, name = blobs[int(found[1])], f"inline_{len(resources)}_"
        resources[name] = Blob(blob.file, blob.offset, blob.length, inline=True)
        return f"dense_resource<{name}>"

    body = re.sub(r'dense<"@(\d+)">', as_resource, body) if blobs else body
    return re.sub(r'"@(\d+)"', lambda found: f'"{read_blob(blobs[int(found[1])])}"', body) if blobs else body


def read_blob(blob: str | Blob) -> str:
    if isinstance(blob, str):
        return blob
    with blob.file.open("rb") as stream:
        stream.seek(blob.offset)
        return stream.read(blob.length).decode()


def _dictionary(pairs: Attributes) -> str:
    return "{" + ", ".join(f"{key} = {value}" if value else key for key, value in pairs) + "}"


def type_list(values: tuple[Value, ...]) -> str:
    return "(" + ", ".join(value.type for value in values) + ")"


def _lines(op: Op, names: dict[int, int]) -> Iterator[str]:
    def name(value: Value) -> str:
        return f"%{names.setdefault(value.id, len(names))}"

    line = f"{', '.join(map(name, op.results))} = " if op.results else ""
    line += f'"{op.name}"({", ".join(map(name, op.operands))})'
    line += f"[{', '.join(op.successors)}]" if op.successors else ""
    line += f" <{_dictionary(op.properties)}>" if op.properties else ""
    for index, region in enumerate(op.regions):
        yield line + (", {" if index else " ({")
        for block in region:
            yield f"{block.label}({', '.join(f'{name(arg)}: {arg.type}' for arg in block.args)}):"
            for inner in block.ops:
                yield from _lines(inner, names)
        line = "}"
    line += ")" if op.regions else ""
    line += f" {_dictionary(op.attributes)}" if op.attributes else ""
    yield f"{line} : {type_list(op.operands)} -> {type_list(op.results)}"


def generic_text(module: Module) -> str:
    """The ops in generic form. Values are numbered afresh, so that equal programs give equal text."""
    return "\n".join(_lines(module.root, {})) + "\n"


def used_resources(text: str, resources: Mapping[str, str | Blob]) -> dict[str, str | Blob]:
    return {name: resources[name] for name in RESOURCE.findall(text) if name in resources}


def write(text: str, resources: Mapping[str, str | Blob], path: Path) -> None:
    """Write ops in any syntax, with the blobs that they use."""
    used = used_resources(text, resources)
    with replacing(path) as stream:

        def put(before: str, blob: str | Blob, after: str) -> None:
            stream.write(before.encode())
            if isinstance(blob, Blob):
                copy_range(blob.file, blob.offset, blob.length, stream)
            else:
                stream.write(blob.encode())
            stream.write(after.encode())

        inline = {name: blob for name, blob in used.items() if isinstance(blob, Blob) and blob.inline}
        for index, piece in enumerate(RESOURCE.split(text)):
            if index % 2 and piece in inline:
                put('dense<"', inline[piece], '">')
            else:
                stream.write((f"dense_resource<{piece}>" if index % 2 else piece).encode())
        if rest := [name for name in used if name not in inline]:
            stream.write(b"\n{-#\n  dialect_resources: {\n    builtin: {\n")
            for name in rest:
                put(f'      {name}: "', used[name], '"\n' if name == rest[-1] else '",\n')
            stream.write(b"    }\n  }\n#-}\n")


def with_bare_locations(text: str) -> str:
    """A diagnostic quotes the line that a location names, from whichever file that is. So no folder is named."""

    def bare(found: re.Match[str]) -> str:
        return '"' + re.split(r"[/\\]", found[1])[-1] + '"' if found["line"] is not None else found[0]

    return _STRING.sub(bare, text) if re.search(r"\bloc\b", text) else text


def outside_file(path: Path, locations_too: bool) -> str | None:
    """A file elsewhere that the program names. Locations count where the program is not made bare."""
    if head_of(path).startswith(BYTECODE):
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            strings = [found[0][:-1].decode() for found in _IN_BYTECODE.finditer(data)]
            if data.find(b"static_library_output") >= 0:
                return "static_library_output"
        # What comes before the first string of a table may look like a part of it.
        tails = (text[at.start() :] for text in strings for at in re.finditer(r"/|\.\./", text))
        return next((tail for tail in tails if tail.startswith("../") or os.path.isfile(tail)), None)
    text = split(path, {})
    if written := _WRITTEN.search(text):
        return written[1]
    named = (found[1] for found in _STRING.finditer(text) if locations_too and found["line"] is not None)
    linked = (found[1] for found in _LINKED.finditer(text))
    return next((name for name in (*linked, *named) if re.search(r"[/\\]", name)), None)


def ops_at(mlir: Path, lines: Collection[int]) -> Iterator[tuple[int, str]]:
    """Name the op on each of these lines of a program's text, unless it does no work."""
    with mlir.open("rb") as stream:
        for number, text in enumerate(islice(stream, max(lines, default=0)), 1):
            if number in lines and (found := _OP_NAME.search(text, 0, 2000)):
                op = (_OP_NAME.search(text, found.end(), 2000) if found[2] == b"torch.operator" else None) or found
                if not _NO_WORK.match(name := (op[1] or op[2]).decode()):
                    yield number, name
