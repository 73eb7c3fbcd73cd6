"""Add functions for generation to a step in the torch dialect. The step stays, and all name the same weights.

- `encode` takes the encoder's inputs. It gives each tensor of floats that follows from those alone, and that the rest
  reads. `decode` takes all inputs of the step, and then those tensors.
- `decode_one` is `decode`, or else the step, with the sizes of the batch and of the new tokens fixed at 1.

A fix hands over a copy of this file, so it imports nothing of triage.
"""

import argparse
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

ENCODE, DECODE, DECODE_ONE = "encode", "decode", "decode_one"

_HEADER = re.compile(r"( *)func\.func (?:public )?@\S+?\((.*?)\) -> (.*?)((?: attributes \{.*\})? \{\n)")
_ARGUMENT = re.compile(r"(%\w+): (!torch\.vtensor<[^>]*>)")
_VALUE = re.compile(r"%[\w.$-]+")
_OF_FLOATS = re.compile(r"(!torch\.vtensor<\[[^\]]+\],b?f\d+>)\s*$")
_READS_SIZES = re.compile(r'"onnx\.Shape"|torch\.aten\.size\.int')
_IS_A_PRODUCT = re.compile(
    r'"onnx\.(MatMul|Gemm|Conv|Attention)"|torch\.aten\.(b?mm|addmm|matmul|linear|convolution)\b'
)
_ROWS_TIMES_A_MATRIX = re.compile(
    r'( *)(%\w+) = torch\.operator "onnx\.MatMul"\((%\w+), (%\w+)\) : '
    r"\((!torch\.vtensor<\[[?1],[?1],(\d+)\],(\w+)>), (!torch\.vtensor<\[\d+,(\d+)\],\w+>)\) -> (\S+)\s*"
)


class CannotSplit(Exception):
    pass


@dataclass(frozen=True)
class StepFunctions:
    """Which functions to add."""

    encoder_inputs: tuple[int, ...] = ()
    ones: tuple[tuple[int, int], ...] = ()
    """Each input and axis that has the size 1 in `decode_one`."""

    @property
    def flags(self) -> list[str]:
        """Spell them for this file's command line."""
        return [*(f"--encoder-input={n}" for n in self.encoder_inputs), *(f"--one={n}:{axis}" for n, axis in self.ones)]

    def for_shapes(self, shapes: Sequence[Sequence[int]]) -> str | None:
        """Name the function that takes a step with inputs of these shapes. None is the step itself."""
        if self.ones and all(shapes[number][axis] == 1 for number, axis in self.ones):
            return DECODE_ONE
        return DECODE if self.encoder_inputs else None


class Statement(NamedTuple):
    text: str
    defines: list[str]
    reads: list[str]


def _statements(lines: Sequence[str], indent: str) -> Iterator[Statement]:
    """Read a function's ops. The lines of an op's regions are indented further, or close a brace."""
    texts: list[str] = []
    for line in lines:
        if re.match(rf"{indent}  [^\s}}^]", line):
            texts.append(line)
        else:
            texts[-1] += line
    for text in texts:
        results, _, rest = text.partition(" = ") if text.lstrip().startswith("%") else ("", "", text)
        yield Statement(text, _VALUE.findall(results), _VALUE.findall(rest))


def _with_the_batch_of(name: str, body: Sequence[Statement], types: dict[str, str]) -> Iterator[Statement]:
    """Read the size of the batch from one argument. An export takes it from any, since it is the first axis of all."""
    zeros = {each.defines[0] for each in body if each.text.rstrip().endswith("= torch.constant.int 0")}
    for each in body:
        if _READS_SIZES.search(each.text) and (read := each.reads[0]) in types:
            is_the_first_axis = "end = 1 " in each.text and not re.search(r"start = [^0]", each.text)
            if is_the_first_axis or zeros.intersection(each.reads):
                text = re.sub(rf"{read}\b", name, each.text).replace(types[read], types[name], 1)
                each = Statement(text, each.defines, [name, *each.reads[1:]])
        yield each


def _following_from(body: Sequence[Statement], own: Collection[str], others: Collection[str]) -> Iterator[Statement]:
    """Yield the ops that follow from the values `own`, and from none of the `others`."""
    from_own, from_others = set(own), set(others)
    for each in body:
        if from_others.intersection(each.reads):
            from_others.update(each.defines)
        elif from_own.intersection(each.reads):
            from_own.update(each.defines)
            yield each


def _require_no_encoder_in(step: Sequence[Statement], own: Collection[str], others: Collection[str]) -> None:
    """Refuse a step with a product of the encoder's values alone, which is there since it reads another's sizes."""
    on_values = [each for each in step if not _READS_SIZES.search(each.text)]
    if any(_IS_A_PRODUCT.search(each.text) for each in _following_from(on_values, own, others)):
        raise CannotSplit("its encoder reads the sizes of the decoder's inputs")


def _of_the_encoder(body: Sequence[Statement], own: Collection[str], others: Collection[str]) -> dict[str, str]:
    """Find the type of each tensor of floats that follows from the arguments `own`, and from none of the `others`."""
    found = {}
    for each in _following_from(body, own, others):
        has_one_result = len(each.defines) == 1 and f"{each.defines[0]}:" not in each.text
        if has_one_result and (type_ := _OF_FLOATS.search(each.text)):
            found[each.defines[0]] = type_[1]
    return found


def _needed_for(
    wanted: Collection[str], body: Sequence[Statement], given: Collection[str]
) -> tuple[list[Statement], list[str]]:
    """List the ops that compute the wanted values, and those of the given values that they read."""
    needed, kept = set(wanted), set[int]()
    for number, each in reversed(list(enumerate(body))):
        if needed.intersection(each.defines).difference(given):
            needed.update(each.reads)
            kept.add(number)
    return [each for number, each in enumerate(body) if number in kept], [name for name in given if name in needed]


def _with_ones(type_: str, axes: Collection[int]) -> str:
    start, dims, end = re.split(r"[\[\]]", type_, maxsplit=2)
    return f"{start}[{','.join('1' if axis in axes else size for axis, size in enumerate(dims.split(',')))}]{end}"


def _in_two_dimensions(each: Statement) -> Statement:
    """Multiply one row by a matrix without the axis of the batch. With it, IREE stores the tiled matrix once more."""
    if not (found := _ROWS_TIMES_A_MATRIX.fullmatch(each.text)):
        return each
    indent, name, left, right, left_type, inner, dtype, right_type, columns, result_type = found.groups()
    row, product = (f"!torch.vtensor<[?,{size}],{dtype}>" for size in (inner, columns))
    own, batched = f"%of_{name[1:]}", f"!torch.vtensor<[1,?,{columns}],{dtype}>"
    lines = (
        f"{own}_0 = torch.constant.int 0",
        f"{own}_1 = torch.constant.int 1",
        f"{own}_row = torch.aten.flatten.using_ints {left}, {own}_0, {own}_1"
        f" : {left_type}, !torch.int, !torch.int -> {row}",
        f"{own}_product = torch.aten.mm {own}_row, {right} : {row}, {right_type} -> {product}",
        f"{own} = torch.aten.unsqueeze {own}_product, {own}_0 : {product}, !torch.int -> {batched}",
        f"{name} = torch.tensor_static_info_cast {own} : {batched} to {result_type}",
    )
    return each._replace(text="".join(f"{indent}{line}\n" for line in lines))


def _functions(header: re.Match[str], lines: Sequence[str], wanted: StepFunctions) -> Iterator[str]:
    indent, arguments, results, attributes = header.groups()
    types = dict(_ARGUMENT.findall(arguments))
    *body, end = _statements(lines, indent)

    def function(name: str, parameters: dict[str, str], results: str, ops: Sequence[Statement]) -> str:
        declared = ", ".join(f"{value}: {type_}" for value, type_ in parameters.items())
        text = "".join(each.text for each in ops)
        return f"{indent}func.func @{name}({declared}) -> {results}{attributes}{text}{indent}}}\n"

    step = body
    if own := {name: type_ for number, (name, type_) in enumerate(types.items()) if number in wanted.encoder_inputs}:
        body = list(_with_the_batch_of(next(iter(own)), body, types))
        encoded = _of_the_encoder(body, own, types.keys() - own)
        step, passed = _needed_for(end.reads, body, encoded)
        _require_no_encoder_in(step, [*own, *passed], types.keys() - own)
        if not passed:
            raise CannotSplit("nothing follows from the encoder's inputs alone")
        given = ", ".join(encoded[name] for name in passed)
        returning = Statement(f"{indent}  return {', '.join(passed)} : {given}\n", [], passed)
        yield function(ENCODE, own, f"({given})", [*_needed_for(passed, body, ())[0], returning])
        types |= {name: encoded[name] for name in passed}
        yield function(DECODE, types, results, [*step, end])
    if wanted.ones:
        fixed, casts = {}, []
        for number, (name, type_) in enumerate(types.items()):
            narrow = _with_ones(type_, [axis for at, axis in wanted.ones if at == number])
            fixed[f"%given{number}"] = narrow
            cast = f"{indent}  {name} = torch.tensor_static_info_cast %given{number} : {narrow} to {type_}\n"
            casts.append(Statement(cast, [name], []))
        yield function(DECODE_ONE, fixed, results, [*casts, *map(_in_two_dimensions, step), end])


def split(source: str, wanted: StepFunctions, target: str) -> None:
    """Write the program with more functions after its first, whose lines keep their numbers. Raises CannotSplit."""
    with open(source, encoding="utf-8") as reading, open(target, "w", encoding="utf-8") as writing:
        header, lines = None, list[str]()
        while line := reading.readline():
            writing.write(line)
            if header and line.rstrip() == f"{header[1]}}}":
                writing.writelines(_functions(header, lines, wanted))
                shutil.copyfileobj(reading, writing)
                return
            if header:
                lines.append(line)
            header = header or _HEADER.fullmatch(line)
    raise CannotSplit("it has no function of the torch dialect")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("-o", dest="target", required=True)
    parser.add_argument("--encoder-input", type=int, action="append", default=[], metavar="NUMBER")
    parser.add_argument("--one", action="append", default=[], metavar="NUMBER:AXIS")
    args = parser.parse_args()
    ones = tuple((int(number), int(axis)) for number, axis in (each.split(":") for each in args.one))
    split(args.source, StepFunctions(tuple(args.encoder_input), ones), args.target)


if __name__ == "__main__":
    main()
