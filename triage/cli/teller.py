"""Prints findings as they come, each of them once."""

from abc import ABC, abstractmethod
from typing import Any

from triage.cli.output import fact


class Teller(ABC):
    def __init__(self, err: bool = False) -> None:
        self.err = err
        self._told: set[object] = set()

    def is_new(self, what: object) -> bool:
        is_new = what not in self._told
        self._told.add(what)
        return is_new

    def tell(self, label: str, *lines: str | None) -> None:
        fact(label, *(line for line in lines if self.is_new((label, line))), err=self.err)

    @abstractmethod
    def update(self, found: Any, /) -> None:
        """With whatever the command announces."""

    @abstractmethod
    def break_off(self) -> None:
        """After an interrupt: where to find what there is."""
