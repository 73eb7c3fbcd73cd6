"""The sizes that a model takes: the ends and the step of each dimension, and which of them are one."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypedDict

from ...programs.tensor_files import is_float
from ..search import TABLE_LENGTHS
from ..signature import Sizes, batches_of, larger_sizes
from .asking import Asking, last_true

_STEPS = (1, 2, 3, 4, 5, 7, 8, 10, 14, 16, 32, 64, 128, 160, 256, 512)
_MULTIPLES = (1, 2, 3, 5, 11, 23, 64)
"""Of a step. A model with a stride of 32 may take the three sizes below each multiple too, so three are not enough."""
_MOST_BYTES = 4 << 20

Ends = tuple[int, int | None]


class SizeLimit(TypedDict, total=False):
    low: int
    high: int | None
    step: int
    """The size is `low` plus a multiple of this."""
    same_as: list[str]
    may_be_one: bool


def _groups(asking: Asking, base: Sizes, names: Sequence[str]) -> Iterator[list[str]]:
    """Group the dimensions that were always equal, unless the model takes each of them on its own."""

    def are_equal(one: str, other: str) -> bool:
        return all(each[one] == each[other] or 1 in (each[one], each[other]) for each in [base, *asking.compared])

    def moves(group: Sequence[str]) -> bool:
        return any(asking.takes(base, group, base[group[0]] + by) for by in (1, 8, 32, -1) if base[group[0]] + by > 1)

    rest = list(names)
    while rest:
        alike = [name for name in rest if are_equal(rest[0], name)]
        rest = [name for name in rest if name not in alike]
        is_one = len(alike) > 1 and (base[alike[0]] == 1 or not all(moves([name]) for name in alike))
        yield from [alike] if is_one else ([name] for name in alike)


def _step(takes: Callable[[int], bool], size: int, multiples: Sequence[int]) -> tuple[int, int | None] | None:
    """Find the least step between the sizes that are taken. Also returns a size past the last one, if one was met."""
    for sign in (1, -1):
        for step in (step for step in _STEPS if step <= 2 * size and takes(size + sign * step)):
            tried = [size + sign * step * multiple for multiple in multiples]
            taken = list(map(takes, tried))
            if taken == sorted(taken, reverse=True):
                refused = [each for each, is_taken in zip(tried, taken, strict=True) if not is_taken]
                return step, (next(iter(refused), None) if sign > 0 else size + step)
    return None


def _most(asking: Asking, sizes: Sizes, group: Sequence[str], step: int) -> tuple[int | None, bool]:
    """Look for a size at which a table of positions has ended. Returns it, and whether it was seen to be refused."""
    size, signature = sizes[group[0]], asking.signature
    tables = [length for length in signature.table_lengths if length > size]
    beyond = [length + step - (length - size) % step for length in tables if length <= TABLE_LENGTHS[-1]]
    beyond = [each for each in beyond if signature.nbytes(sizes | dict.fromkeys(group, each)) <= _MOST_BYTES]
    if beyond and not asking.takes(sizes, group, beyond[-1]):
        return next(each for each in beyond if not asking.takes(sizes, group, each)), True
    # A sound or an image has many elements for each position.
    is_a_signal = any(is_float(each.dtype) and group[0] in each.dims for each in signature.inputs)
    far = size + step * (size // step + 1)
    while is_a_signal and signature.table_lengths and far <= 64 * size:
        if signature.nbytes(sizes | dict.fromkeys(group, far)) > _MOST_BYTES // 4:
            break
        if not asking.takes(sizes, group, far):
            return far, True
        far += far - size
    return next((length for length in tables if length > TABLE_LENGTHS[-1]), None), False


def _size_limit(asking: Asking, sizes: Sizes, group: Sequence[str], known: Ends) -> SizeLimit:
    size, (least, high) = sizes[group[0]], known

    def takes(other: int) -> bool:
        return least <= other <= (high or other) and asking.takes(sizes, group, other)

    is_a_batch = group[0] in batches_of(asking.signature)
    if (found := _step(takes, size, _MULTIPLES[:3] if is_a_batch else _MULTIPLES)) is None:
        return SizeLimit(low=size, high=size)
    (step, end), is_refused = found, True

    def last_taken(refused: int) -> int:
        """Search between `size` and a refused size. The limit is most often next to that one."""
        steps = (refused - size) // step
        near = steps - (1 if steps > 0 else -1)
        is_near = takes(size + near * step)
        return size + step * (near if is_near else last_true(lambda n: takes(size + n * step), 0, near))

    if end is None and high is None and not is_a_batch:
        end, is_refused = _most(asking, sizes, group, step)
    most = last_taken(end) if end and is_refused else end or high
    return SizeLimit(low=last_taken(size - step * ((size - least) // step + 1)), high=most, step=step)


def size_limits(asking: Asking, valid: Mapping[str, Ends], held: Collection[str]) -> dict[str, SizeLimit]:
    sizes, limits = dict(asking.signature.known), dict[str, SizeLimit]()
    ends = {name: valid.get(name, (1, None)) for name in sizes}
    free = [name for name in sizes if name not in held and ends[name][0] != ends[name][1]]
    if any(sizes[name] == 1 for name in free):
        # A size of 1 is broadcast, and so would seem to go with any other.
        grown = (sizes | {name: each[name] for name in free} for each in larger_sizes(asking.signature, sizes))
        sizes = next((each for each in grown if asking.takes(each)), sizes)
    for group in list(_groups(asking, sizes, free)):
        highs = [high for name in group if (high := ends[name][1])]
        limit = _size_limit(asking, sizes, group, (max(ends[name][0] for name in group), min(highs, default=None)))
        for name in group:
            others = [other for other in group if other != name]
            may_be_one = any(each[name] == 1 < each[other] for each in asking.compared for other in others)
            limits[name] = limit | SizeLimit(same_as=others, may_be_one=may_be_one) if others else limit.copy()
        sizes |= dict.fromkeys(group, limit["low"])
    _share_the_upper_ends(asking, sizes, limits, valid)
    return {name: limits.get(name, SizeLimit(low=ends[name][0], high=ends[name][1])) for name in ends}


def _share_the_upper_ends(
    asking: Asking, least: Sizes, limits: dict[str, SizeLimit], valid: Mapping[str, Ends]
) -> None:
    """Lower the upper ends until the model takes them all at once. Two texts may share one table of positions."""
    bounded = {name: each for name, each in limits.items() if each["high"] and each["high"] > each["low"]}
    if all(len(bounded) <= 1 + len(each.get("same_as", ())) for each in bounded.values()):
        return
    while asking.signature.nbytes(most := least | {n: e["high"] or 0 for n, e in bounded.items()}) <= _MOST_BYTES:
        if most == least or asking.takes(most):
            return
        for name, each in bounded.items():
            each["high"] = each["low"] + (most[name] - each["low"]) // 2 // each["step"] * each["step"]
