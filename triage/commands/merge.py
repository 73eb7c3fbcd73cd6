"""`triage merge`: one output folder and one report from several."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from triage.commands.suite import baseline_in, suite_of
from triage.opening.selection import as_expected, read_expectations
from triage.reports.suite.groups import Row, Suite, rows_in
from triage.results.fix import forget_fix
from triage.results.folders import folder_for, receive
from triage.results.result import load_result, was_made_here
from triage.system.errors import BadInput
from triage.system.files import read_json, shown


def _copied(row: Row, out: Path) -> Row:
    source = load_result(row.folder)
    if source is None or row.folder.parent == out:
        return row
    # Shards run on other machines, so an earlier merge's folder may have the model under another path.
    earlier = load_result(out / row.folder.name)
    case = earlier.case if earlier and earlier.name == source.name else source.case
    with folder_for(case, out, own=out / row.folder.name) as (folder, earlier):
        files = (path for path in row.folder.rglob("*") if path.is_file() and not path.is_symlink())
        by_name = {str(path.relative_to(row.folder)): path for path in files}
        if row.fix:
            forget_fix(folder)
        return (Row.after_fix if row.fix else Row.of)(receive(folder, earlier, by_name, trusted=was_made_here(source)))


def _missing_shards(suites: Mapping[Path, Mapping[str, Any]]) -> list[str]:
    """From each folder's suite.json. Raises BadInput if the shards do not belong together."""
    shards: dict[tuple[int, int], Path] = {}
    for folder, about in {folder.resolve(): about for folder, about in suites.items()}.items():
        match about.get("shard"):
            case [int(index), int(count)]:
                if (other := shards.setdefault((index, count), folder)) != folder:
                    raise BadInput(f"{shown(other)} and {shown(folder)} are both shard {index}/{count}.")
    if len(counts := sorted({count for _, count in shards})) > 1:
        raise BadInput(f"These are shards of different splits, in {' and in '.join(map(str, counts))} parts.")
    return [f"{index}/{count}" for count in counts for index in range(1, count + 1) if (index, count) not in shards]


def merge_folders(
    folders: Sequence[Path], out: Path, baseline: Path | None = None, expected_failures: Path | None = None
) -> Suite:
    """One output folder and one report from several, as from the shards of a CI matrix."""
    from triage.reports.suite.files import write_suite_files

    before, expectations = baseline_in(baseline, out), read_expectations(expected_failures)
    found: dict[str, Row] = {}
    suites = {folder: read_json(folder / "suite.json") for folder in folders}
    missing = _missing_shards(suites)
    for folder, about in suites.items():
        rows = rows_in(folder, Row.after_fix if about.get("after_fix") else Row.of)
        if not rows and not about.get("shard"):  # a shard may have got no model
            raise BadInput(f"{folder} holds no results.")
        for row in rows:
            if row.name in found and found[row.name].folder != row.folder:
                raise BadInput(f"{row.name} is in both {shown(found[row.name].folder)} and {shown(row.folder)}.")
            found[row.name] = row
    merged = [_copied(row, out.absolute()) for row in sorted(found.values(), key=lambda row: row.name)]
    suite = suite_of(merged, as_expected(merged, expectations), before)
    suite.missing_shards = missing
    suite.skipped = sorted({str(name) for about in suites.values() for name in about.get("skipped", ())})
    write_suite_files(suite, out)
    return suite
