"""Read and write ONNX files while the weights stay on disk.

A large tensor is held as external data whose location is `#` and an absolute path, even when its bytes are
inside the model's own file. The checker does not open locations that start with `#`.
"""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from triage.programs.tensor_files import Array
from triage.system.errors import BadInput
from triage.system.files import copy_range, replacing

LARGE = 1024
"""Bytes above which a tensor is a weight."""

_EMBED_UP_TO = 32 << 20
# The fields, by number, through which each message leads to tensors.
_LEADS_TO = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "tensor": {},
}
_RAW_FIELDS = (4, 9, 10)  # float_data, raw_data and double_data are all little-endian arrays


def _read_varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise DecodeError("truncated")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _refer(tensor: TensorProto, location: str, offset: int, length: int) -> TensorProto:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def _skim(stream: IO[bytes], end: int, message: str, path: Path) -> bytes:
    """A message's bytes, with references in place of large tensors' data."""
    kept, reference = bytearray(), b""
    while stream.tell() < end:
        tag = _read_varint(stream)
        number, wire = tag >> 3, tag & 7
        if wire == 0:
            kept += _varint(tag) + _varint(_read_varint(stream))
            continue
        if wire in (1, 5):
            kept += _varint(tag) + stream.read(8 if wire == 1 else 4)
            continue
        length = _read_varint(stream)
        if wire != 2 or stream.tell() + length > end:
            raise DecodeError("truncated")
        if length > LARGE and message == "tensor" and number in _RAW_FIELDS:
            reference = _refer(TensorProto(), f"#{path}", stream.tell(), length).SerializeToString()
            stream.seek(length, 1)
            continue
        inner = _LEADS_TO[message].get(number) if length > LARGE else None
        body = _skim(stream, stream.tell() + length, inner, path) if inner else stream.read(length)
        kept += _varint(tag) + _varint(len(body)) + body
    # Last, so that it overrides a data_location that the tensor spells out.
    return bytes(kept) + reference


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def all_graphs(model: ModelProto) -> list[GraphProto]:
    return [model.graph, *(graph for node in all_nodes(model.graph.node) for graph in subgraphs(node))]


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for node in all_nodes([*model.graph.node, *(n for function in model.functions for n in function.node)]):
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        for graph in subgraphs(node):
            yield from graph.initializer


def on_disk(tensor: TensorProto) -> tuple[Path, int, int] | None:
    """A weight's file, offset and length."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    place = {entry.key: entry.value for entry in tensor.external_data}
    return Path(place["location"][1:]), int(place["offset"]), int(place["length"])


def _embed(tensor: TensorProto) -> None:
    if place := on_disk(tensor):
        with place[0].open("rb") as stream:
            stream.seek(place[1])
            tensor.raw_data = stream.read(place[2])
        tensor.ClearField("data_location")
        del tensor.external_data[:]


def _resolve(tensor: TensorProto, path: Path) -> None:
    place = {entry.key: entry.value for entry in tensor.external_data}
    if place.get("location") == f"#{path}":
        return
    location = place.get("location", "")
    file = path.parent / location
    if Path(location).is_absolute() or ".." in Path(location).parts:
        raise BadInput(f"{path} refers to data outside its folder: {location}.")
    if not file.is_file():
        raise BadInput(f"{path} keeps its weights in {location}, which is missing from its folder.")
    offset = int(place.get("offset", 0))
    length = int(place.get("length", file.stat().st_size - offset))
    if offset + length > file.stat().st_size:
        raise BadInput(f"{file} is cut short: {path.name} needs {offset + length} bytes of it.")
    _refer(tensor, f"#{file}", offset, length)
    if length <= LARGE:
        _embed(tensor)


def _skimmed(path: Path) -> ModelProto:
    with path.open("rb") as stream:
        model: ModelProto = ModelProto.FromString(_skim(stream, path.stat().st_size, "model", path))
    return model


def external_files(path: Path) -> list[Path]:
    """The files in its folder that a model keeps tensors in, whether or not they are there."""
    try:
        entries = [entry for tensor in all_tensors(_skimmed(path)) for entry in tensor.external_data]
    except (OSError, DecodeError, RecursionError, ValueError):
        return []
    names = {Path(entry.value) for entry in entries if entry.key == "location" and entry.value != f"#{path}"}
    return [path.parent / name for name in sorted(names) if not name.is_absolute() and ".." not in name.parts]


def load(path: Path) -> ModelProto:
    path = path.absolute()
    try:
        model = _skimmed(path)
        if not model.HasField("graph"):
            raise DecodeError("no graph")
        for tensor in all_tensors(model):
            if tensor.data_location == TensorProto.EXTERNAL:
                _resolve(tensor, path)
    except (DecodeError, RecursionError, ValueError):
        raise BadInput(f"{path} is not an ONNX model, or is cut short.") from None
    return model


def weight_bytes(model: ModelProto) -> int:
    return sum(place[2] for tensor in all_tensors(model) if (place := on_disk(tensor)))


def copied(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def save(model: ModelProto, path: Path) -> None:
    """Write a stand-alone model. Many weights go to PATH.data, without passing through memory."""
    model, beside = copied(model), path.with_name(path.name + ".data")
    if weight_bytes(model) <= _EMBED_UP_TO:
        for tensor in all_tensors(model):
            _embed(tensor)
    else:
        with replacing(beside) as data:
            for tensor in all_tensors(model):
                if place := on_disk(tensor):
                    _refer(tensor, beside.name, data.tell(), place[2])
                    copy_range(*place, data)
    with replacing(path) as stream:
        stream.write(model.SerializeToString())
    if not any(tensor.data_location == TensorProto.EXTERNAL for tensor in all_tensors(model)):
        beside.unlink(missing_ok=True)


def to_array(tensor: TensorProto) -> Array:
    copy = TensorProto()
    copy.CopyFrom(tensor)
    _embed(copy)
    return onnx.numpy_helper.to_array(copy)


def elements(tensor: TensorProto) -> int:
    return math.prod(tensor.dims)
