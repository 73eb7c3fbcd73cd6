"""Dataclasses to JSON and TOML documents and back, with their types checked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, is_typeddict

from triage.system.errors import BadInput, did_you_mean
from triage.system.files import FORMAT, shown

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")

_folder: ContextVar[Path | None] = ContextVar("folder")
_root: ContextVar[Path | None] = ContextVar("root")


class Malformed(BadInput):
    """A document does not have the fields and types that it should."""


def _store_path(path: Path) -> str:
    if (folder := _folder.get()) is None:
        return shown(path)
    return os.path.relpath(path, folder) if path.is_relative_to(_root.get() or folder) else str(path)


def _exactly(value: T, type_: type[T]) -> T:
    if not isinstance(value, type_):
        raise TypeError(value)
    return value


@cache
def _converter(typed_by_hand: bool = False) -> "Converter":
    from cattrs import Converter

    converter = Converter(unstruct_collection_overrides={tuple: list}, forbid_extra_keys=typed_by_hand)
    converter.register_unstructure_hook(Path, _store_path)
    converter.register_structure_hook(Path, lambda text, _: Path(os.path.normpath((_folder.get() or Path()) / text)))
    # Details keep the keys that this version does not know.
    converter.register_unstructure_hook_func(is_typeddict, dict)
    converter.register_structure_hook_func(is_typeddict, lambda value, _: dict(value))
    for plain in (str, int, bool):
        converter.register_structure_hook(plain, _exactly)
    return converter


@contextmanager
def _inside(folder: Path | None, root: Path | None = None) -> Iterator[None]:
    token, _ = _folder.set(folder), _root.set(root)
    try:
        yield
    finally:
        _folder.reset(token)


def as_json(value: object, folder: Path | None = None, root: Path | None = None) -> Any:
    """Turn a value into JSON.

    Paths inside `folder`, or a `root` around it, become relative to it, so that it can move. Else as printed.
    """
    with _inside(folder, root):
        return _converter().unstructure(value)


def from_json(document: object, type_: type[T], folder: Path | None = None) -> T:
    """A stored document. Fields that this version does not know are passed over."""
    try:
        with _inside(folder):
            return _converter().structure(document, type_)
    except (ExceptionGroup, TypeError) as error:
        raise Malformed(f"A stored {type_.__name__.lower()} is damaged.") from error


def from_toml(table: object, type_: type[T], where: str) -> T:
    """A table that a person wrote. An unknown key is an error, since it is most often a misspelling."""
    from cattrs import transform_error

    try:
        return _converter(typed_by_hand=True).structure(table, type_)
    except (ExceptionGroup, TypeError, AttributeError) as error:
        known = [field.name for field in fields(type_)]  # type: ignore[arg-type]
        hints = [did_you_mean(key, known) for key in table if key not in known] if isinstance(table, dict) else []
        problems = "; ".join(transform_error(error)).replace(" @ $.", ": ").replace(" @ $", "")
        raise Malformed(f"{where}: {problems}.{''.join(hints)}") from None


def require_known_format(document: dict[str, Any], what: Path) -> None:
    if isinstance(document.get("format"), int) and document["format"] > FORMAT:
        raise BadInput(f"{shown(what)} has format {document['format']}, from a newer triage. Upgrade to open it.")
