"""The Python that a fix hands over with a PyTorch model's module: a caller, and the export that made it."""

import keyword
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from triage.pytorch import exporting
from triage.pytorch.progress import Interface, ModuleInput
from triage.system.files import write_json

FILES = ("caller.py", "state.npz", "exporting/*.py", "exporting/job.json")

_HEAD = '''"""Calls model.vmfb by the names of the PyTorch model. It needs numpy and iree-base-runtime."""

from pathlib import Path
from typing import Any, NamedTuple

import iree.runtime
import numpy as np
from numpy.typing import ArrayLike, NDArray

HERE = Path(__file__).parent


def _checked(name: str, value: ArrayLike, dtype: str, shape: tuple[int | None, ...]) -> NDArray[Any]:
    given = np.asarray(value)
    is_whole = given.dtype.kind in "iu" and np.dtype(dtype).kind in "iu"
    with np.errstate(over="ignore"):
        array = given.astype(dtype, order="C", casting="unsafe" if is_whole else "same_kind")
    if (array != given).any() if is_whole else (np.isinf(array) != np.isinf(given)).any():
        raise ValueError(f"{name} has values that {dtype} cannot hold")
    if array.ndim != len(shape) or any(size not in (None, found) for size, found in zip(shape, array.shape)):
        raise ValueError(f"{name} must have the shape {shape}, and has {array.shape}")
    return array

'''
_CLASS = '''
class Outputs(NamedTuple):
{fields}


class Model:
    def __init__(self, device: str = {device!r}) -> None:
        self._device = device
        self.reset()

    def reset(self) -> None:
        """Start again, as before the first call."""
        module = iree.runtime.load_vm_flatbuffer_file(str(HERE / "model.vmfb"), driver=self._device)
        self._function = module[{function!r}]
        self.state: dict[str, NDArray[Any]] = {state}

    def __call__(
        self,{parameters}
    ) -> Outputs:
        """{shapes}"""{empty}
        arguments = [{arguments}
        ]
        results = self._function(*arguments)
        results = results if isinstance(results, tuple) else [results]
        # The module's integers have no sign, and its booleans are bytes.
        arrays = [np.asarray(each).copy().view(dtype) for each, dtype in zip(results, RESULT_TYPES)]{carry}
        return Outputs({returned})
'''
_EMPTY_CACHE = """
        # The first call, the prefill, has an empty cache.
        self.state = self.state or {{
            name: np.zeros((np.shape({tokens})[0], heads, 0, width), dtype)
            for name, (heads, width, dtype) in CACHE.items()
        }}"""
_GENERATE = '''
    def generate(
        self,{parameters}
        max_new_tokens: int = 20,
    ) -> NDArray[np.int64]:
        """The likeliest next tokens of each row: a prefill, and then a decode step for each.{padding}"""
        self.state, ends = {{}}, {ends!r}
        tokens = np.asarray({tokens}){mask}
        made, has_ended = np.zeros((len(tokens), 0), np.int64), np.zeros(len(tokens), bool)
        while made.shape[1] < max_new_tokens and not has_ended.all():{positions}
            logits = self({arguments}).logits{never}
            if np.isnan(logits[:, -1]).any():
                raise ValueError("The logits are NaN. Padding can cause that, so try each row alone.")
            tokens = np.where(has_ended[:, None], made[:, -1:] if made.size else 0, logits[:, -1:].argmax(-1))
            made, has_ended = np.concatenate([made, tokens], 1), has_ended | np.isin(tokens[:, 0], ends){longer}
        return made
'''


def _identifier(name: str) -> str:
    is_taken = keyword.iskeyword(name) or name in ("self", "np", "arguments", "results", "arrays", "count", "index")
    return f"{name}_" if is_taken else name


def _lines(lines: Sequence[str], indent: int) -> str:
    return "".join(f"\n{' ' * indent}{line}" for line in lines)


def _generate(inputs: Sequence[str], generation: Mapping[str, Any]) -> str:
    tokens, has_a_mask = generation["tokens"], generation["tokens"] == "input_ids"
    made = {tokens: "tokens"} | ({"attention_mask": "mask", "position_ids": "positions"} if has_a_mask else {})
    given = [f"{name}: ArrayLike," for name in inputs if name not in made or name == tokens]
    mask = "mask = np.ones_like(tokens) if attention_mask is None else np.asarray(attention_mask)"
    positions = "positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -tokens.shape[1] :]"
    never = f"logits[..., {generation['never']} + ([] if made.size else {generation['never_first']})] = -np.inf"
    return _GENERATE.format(
        parameters=_lines(["*,", *given, *["attention_mask: ArrayLike | None = None,"] * has_a_mask], 8),
        padding=" Pad on the left." * has_a_mask,
        ends=generation["ends"],
        tokens=tokens,
        mask=_lines([mask] * has_a_mask, 8),
        positions=_lines([positions] * (has_a_mask and "position_ids" in inputs), 12),
        arguments=", ".join(f"{name}={made.get(name, name)}" for name in inputs),
        never=_lines([never] * bool(generation["never"] or generation["never_first"]), 12),
        longer=_lines(["mask = np.concatenate([mask, np.ones_like(tokens)], 1)"] * has_a_mask, 12),
    )


def _arguments(inputs: Sequence[ModuleInput], carried: Mapping[str, str]) -> Iterator[str]:
    for each in inputs:
        name, shape = each["name"], tuple(size if isinstance(size, int) else None for size in each["dims"])
        yield (
            f"self.state[{name!r}],"
            if name in carried
            else f"_checked({name!r}, {_identifier(name)}, {each['dtype']!r}, {shape}),"
        )


def shown_outputs(interface: Interface) -> list[tuple[int, str]]:
    """The results that a call returns, each with its position among the module's."""
    carried = interface["carried"].values()
    outputs = enumerate(interface["outputs"])
    return [(index, name) for index, name in outputs if name not in carried and not name.startswith("written_")]


def call_for(interface: Interface, files: Sequence[Path]) -> dict[str, dict[str, str]]:
    """The files of one set of the module's inputs, as the caller's arguments and its state."""
    named = {each["name"]: str(file) for each, file in zip(interface["inputs"], files, strict=True)}
    return {
        "arguments": {_identifier(name): file for name, file in named.items() if name not in interface["carried"]},
        "state": {name: file for name, file in named.items() if name in interface["carried"]},
    }


def caller_for(interface: Interface, function: str, device: str, result_types: Sequence[str]) -> str:
    """Return the text of caller.py for a module with this interface."""
    inputs, outputs = interface["inputs"], interface["outputs"]
    carried, generation = interface["carried"], interface["generation"]
    own = [each for each in inputs if each["name"] not in carried]
    names = [_identifier(each["name"]) for each in own]
    shown = shown_outputs(interface)
    cache = {e["name"]: (e["dims"][1], e["dims"][3], e["dtype"]) for e in inputs if generation and e not in own}
    shapes = (
        f"{name}: {each['dtype']}[{', '.join(map(str, each['dims']))}]" for name, each in zip(names, own, strict=True)
    )
    carry = [f"self.state[{name!r}] = arrays[{outputs.index(output)}]" for name, output in carried.items()]
    text = _HEAD + f"\nRESULT_TYPES = {list(result_types)!r}\n\n"
    text += f"\nCACHE = {{{_lines([f'{k!r}: {v!r},' for k, v in cache.items()], 4)}\n}}\n\n" if cache else ""
    text += _CLASS.format(
        fields="\n".join(f"    {_identifier(name)}: NDArray[Any]" for _, name in shown) or "    pass",
        device=device,
        function=function,
        state='dict(np.load(HERE / "state.npz"))' if carried and not generation else "{}",
        parameters=_lines([*["*,"] * (len(own) > 1), *(f"{name}: ArrayLike," for name in names)], 8),
        shapes="; ".join(shapes) or "It takes nothing.",
        empty=_EMPTY_CACHE.format(tokens=generation["tokens"]) if generation else "",
        arguments=_lines(list(_arguments(inputs, carried)), 12),
        carry=_lines(carry, 8),
        returned=", ".join(f"arrays[{index}]" for index, _ in shown),
    )
    return text + (_generate(names, generation) if generation else "")


def write_exporting(
    job: Mapping[str, Any], folder: Path, shapes: Sequence[Sequence[int]], rewrites: Sequence[str]
) -> None:
    """A copy of triage's own export, with the job that has the fix's changes.

    `shapes` are of the inputs given. `rewrites` are the changes that were made after the export.
    """
    (folder / "exporting").mkdir(exist_ok=True)
    for file in Path(exporting.__file__).parent.glob("*.py"):
        shutil.copyfile(file, folder / "exporting" / file.name)
    kept = {name: value for name, value in job.items() if name not in ("importer_paths", "search", "most_bytes")}
    kept |= {
        "rewrites": list(rewrites),
        "input_files": [],
        "input_shapes": [*shapes, *job["input_shapes"][len(shapes) :]],
    }
    source = os.path.relpath(source, folder) if os.path.isabs(source := job["model"]["source"]) else source
    write_json(folder / "exporting/job.json", kept | {"model": job["model"] | {"cwd": "", "source": source}})
