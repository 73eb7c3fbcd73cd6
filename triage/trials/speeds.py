"""How long a module takes, beside its reference, and where that time goes."""

import re
from collections import defaultdict
from dataclasses import dataclass

from triage.samples.sample import spelt

MAX_SLOWDOWN = 2.0
_SLOWER, _SLOWER_ALONE = 1.2, 1.5
_AT_A_GLANCE, _LEAST_AT_A_GLANCE = 2.0, 1e-3
"""A ratio of one short turn must have grown so many times, for a call of so many seconds."""


def spelt_time(seconds: float) -> str:
    unit, scale = next((each for each in (("s", 1), ("ms", 1e3)) if seconds * each[1] >= 0.9995), ("us", 1e6))
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def spelt_ratio(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 100 else 0}f}"


@dataclass(frozen=True)
class DispatchTime:
    name: str
    share: float
    """Its share of the time of all dispatches."""
    ops: tuple[str, ...] = ()
    """The user's, with the one that does the work first."""
    seconds: float = 0.0
    """In one call of the module."""
    calls: int = 1
    reference_seconds: float | None = None
    """What onnxruntime takes for those ops, each as it is written."""
    source: str | None = None
    line: int | None = None
    """The line of the first op, in the compiler's input."""
    variety: str = ""
    """The variety of the first op, where those have other remedies: `depthwise`."""

    @property
    def short_name(self) -> str:
        return re.sub(r"^.*?dispatch_(?=\d)", "", self.name)

    @property
    def cells(self) -> list[str]:
        """Its row of a table: its time, onnxruntime's, its ops, its name and its source."""
        ops = " ".join(op.removeprefix("onnx.").removeprefix("torch.") for op in self.ops[:3])
        source = self.source or "-"
        return [
            spelt_time(self.seconds),
            "-" if self.reference_seconds is None else spelt_time(self.reference_seconds),
            (ops or "-") + " ..." * (len(self.ops) > 3),
            self.short_name[:40] + f", {self.calls} times" * (self.calls > 1),
            f"...{source[-33:]}" if len(source) > 36 else source,
        ]


@dataclass(frozen=True)
class TokenTimes:
    count: int
    """The length of the prompt, and how many tokens are made."""
    first: float
    later: float
    """Seconds to the first token, and for each later one."""


@dataclass(frozen=True)
class Speed:
    seconds: float
    """For one call, or with `tokens` for all of those. On one thread it is CPU time."""
    reference: str | None = None
    reference_seconds: float | None = None
    ratio: float | None = None
    threads: int = 1
    dispatches: tuple[DispatchTime, ...] = ()
    """The slowest first."""
    ratio_range: tuple[float, float] | None = None
    """The ratio is within this, as far as the noise lets one tell."""
    shapes: tuple[tuple[int, ...], ...] = ()
    tokens: TokenTimes | None = None

    @property
    def shares(self) -> dict[str, float]:
        """The share of each op that does a dispatch's work, the largest first."""
        found: dict[str, float] = defaultdict(float)
        for each in self.dispatches:
            found[each.ops[0] if each.ops else ""] += each.share
        return dict(sorted(((op, share) for op, share in found.items() if op), key=lambda item: -item[1]))

    @property
    def slowest(self) -> DispatchTime | None:
        """The longest dispatch of the op that takes the most time in all."""
        op = next(iter(self.shares), None)
        return next((each for each in self.dispatches if each.ops[:1] == (op,)), None)

    @property
    def times(self) -> str:
        own = f"{spelt_time(self.seconds)} {f'for {self.tokens.count} tokens' if self.tokens else 'a call'}"
        if not (self.ratio and self.reference_seconds):
            return own
        return f"{own}, {spelt_ratio(self.ratio)} times {self.reference}'s {spelt_time(self.reference_seconds)}"

    def slower_than(self, before: "Speed") -> str | None:
        """Say how this is slower than an earlier speed, if it is.

        The two may be from different machines, so their ratios are compared, if they have any.
        """
        if (self.shapes, self.threads, self.reference) != (before.shapes, before.threads, before.reference):
            return None
        if self.ratio and before.ratio and self.ratio_range and before.ratio_range:
            is_slower = self.ratio >= _SLOWER * before.ratio and self.ratio_range[0] > before.ratio_range[1]
            return f"{self.times}; it was {spelt_ratio(before.ratio)} times" if is_slower else None
        if self.ratio and before.ratio:
            is_slower = self.ratio >= _AT_A_GLANCE * before.ratio and self.seconds >= _SLOWER_ALONE * before.seconds
            is_told = is_slower and self.seconds >= _LEAST_AT_A_GLANCE
            return f"{self.times}; it was {spelt_ratio(before.ratio)} times" if is_told else None
        is_slower = self.reference is None and self.seconds >= _SLOWER_ALONE * before.seconds
        return f"{self.times}; it was {spelt_time(before.seconds)}, if the machines are alike" if is_slower else None

    def __str__(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        if self.tokens:
            first, later = map(spelt_time, (self.tokens.first, self.tokens.later))
            return f"{self.times}, on {threads}: {first} to the first, and {later} for each later one"
        return f"{self.times}, on {threads}" + (f", for inputs of {spelt(self.shapes)}" if self.shapes else "")


@dataclass(frozen=True)
class Tried:
    change: str
    seconds: float | None = None
    """The time of one call, with this change and those that were kept before it."""
    gain: float | None = None
    """How many times as fast that is."""
    is_kept: bool = False
    why_not: str | None = None
    """If it was not for its time."""
