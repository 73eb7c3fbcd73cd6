"""Keeps a reduction on its bug when the message would read the same for another.

"Failed to legalize onnx.Resize" does not say why. If the user's attribute is the cause, a reducer can make
an operand dynamic, which is a second cause, then drop the attribute, and never see the message change.

So while the reason is unknown, every op must see its operands, results and attributes as some op of the original
did. Once a change is found that makes the failure go away, it is the control. Attributes may then go too, as long
as the control still makes each candidate pass.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

from triage.reducers.language import Language

T = TypeVar("T")


class Guard(Generic[T]):
    def __init__(self, language: Language[T]) -> None:
        self.language = language
        self.views = language.views(language.start)
        self.control: Callable[[T], bool] | None = None
        """Whether a program passes once the reason's change is made."""

    def may_test(self, candidate: T) -> bool:
        views = self.language.views(candidate)
        if self.control is None:
            return views <= self.views
        return {operands for operands, _ in views} <= {operands for operands, _ in self.views}

    def keeps_reason(self, candidate: T) -> bool:
        return self.control is None or self.control(candidate)
