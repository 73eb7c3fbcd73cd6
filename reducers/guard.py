"""Keeps a reduction on its bug when the message would read the same for another.

"Failed to legalize onnx.Resize" does not say why. If the user's attribute is the cause, a reducer can make
an operand dynamic, which is a second cause, then drop the attribute, and never see the message change.

So while the cause is unknown, every op must see its operands and attributes as some op of the original did.
Once dropping one attribute is seen to make the failure go away, that change is the control. Attributes may
then go too, as long as the control still makes each candidate pass.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

from triage.reducers.language import Language, Neighbour

T = TypeVar("T")


class Guard(Generic[T]):
    def __init__(self, language: Language[T], passes: Callable[[T], bool]) -> None:
        self.language, self.passes = language, passes
        self.views = language.views(language.start)
        self.control: Neighbour[T] | None = None

    def may_test(self, candidate: T) -> bool:
        views = self.language.views(candidate)
        if self.control is None:
            return views <= self.views
        return {operands for operands, _ in views} <= {operands for operands, _ in self.views}

    def keeps_cause(self, candidate: T) -> bool:
        if self.control is None:
            return True
        changed = self.control.change(candidate)
        return changed is not None and self.passes(changed)
