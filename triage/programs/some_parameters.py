"""Copy some of an archive's parameters into a new .irpa, in a worker that loads IREE's runtime."""

from collections.abc import Sequence

from iree.runtime import ParameterIndex


def copy(source: str, target: str, keys: Sequence[str]) -> None:
    whole, part = ParameterIndex(), ParameterIndex()
    whole.load(source)
    for key, entry in whole.items():
        if key in keys and entry.is_splat:
            part.add_splat(key, entry.splat_pattern, entry.length)
        elif key in keys:
            part.add_buffer(key, entry.file_view)
    part.create_archive_file(target)
