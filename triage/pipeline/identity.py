"""What a result depends on. Stages, journals, suites and Dask workers reuse a result only while this is unchanged.

It is the program with its weights; each stage's options, data and tools; whatever a flag or a command names, on
disk, on PATH or in the environment; and what reads the outcome: triage's code, its rules, the references and the
symbolizer. What a stage turns out to read as it runs, such as a model's own modules, a variable or a file of the
model hub, is kept with its record, and `unchanged` checks it.
"""

import os
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path

import triage
from triage.case import Case
from triage.failures.rules import load_rules
from triage.pipeline.stages import stages_of
from triage.system.files import digest, fingerprint, stamp
from triage.toolchains import Toolchain
from triage.toolchains.tools import libraries_near
from triage.trials.own_command import WORD, search_path
from triage.trials.trial import Depends

_SCRIPT_UP_TO = 1 << 18
_STEERS_A_TOOL = re.compile(
    r"(IREE|MLIR|LLVM|ONNX|ORT|(PY)?TORCH\w*|ATEN|TRANSFORMERS|LD|VK|HSA|[AU]B?SAN)_|.*(SYMBOLIZ|VISIBLE_DEVICES)|PYTHONPATH$"
)
"""Native code and a warm interpreter read these unheard."""


def of_file(path: Path) -> str:
    """Identify a file's content.

    A large file is not read, so the time of its last change of any kind stands in for its content.
    """
    known = fingerprint(path)
    return f"{known}@{path.stat().st_ctime_ns}" if "@" in known else known


@lru_cache
def _revision(repository: str, file: str, minute: int) -> str:
    """Where the hub cannot be reached, this gives the cached one, as a new export would take."""
    from huggingface_hub import hf_hub_download

    with suppress(Exception):
        return str(hf_hub_download(repository, file)).partition("/snapshots/")[2].partition("/")[0]
    return "missing"


def of_read(name: str, folder: Path = Path()) -> str:
    """Identify a file, a `$VARIABLE`, or `hub:REPOSITORY:FILE`. `$*` stands for whatever another program may read."""
    if name.startswith("hub:"):
        return _revision(*name.split(":", 2)[1:], int(time.monotonic() / 60))
    if name.startswith("$"):
        return str(uuid.uuid4()) if name == "$*" else digest(os.environ.get(name[1:]))
    return of_file(folder / name)


def unchanged(read: Mapping[str, str], folder: Path = Path()) -> bool:
    return all(of_read(name, folder) == known for name, known in read.items())


def _named(words: Iterable[str], path: str, seen: set[Path], in_script: bool = False) -> Iterator[Path]:
    """The files and commands that words name, and those that the scripts and flag files among them name."""
    for word in words:
        whole = (word, word.rpartition("=")[2], word.rpartition("@")[2], word.rpartition("=")[2].partition("@")[0])
        for text in {*whole, *WORD.findall(word), *re.findall(r"""(?<=['"])/[^'"\n]+""", word)}:
            if os.path.isabs(text):
                found = text
            elif "/" not in text:
                found = shutil.which(text, path=path)
            else:
                found = None
            if not found or (file := Path(found)) in seen or found.startswith(("/dev/", "/proc/")):
                continue
            seen.add(file)
            if os.path.isdir(file) and not in_script:
                yield from (inside for inside in file.iterdir() if inside.is_file())
            elif os.path.isfile(file):
                yield file
                yield from _used_by(file, path, seen)


def _script(file: Path) -> str:
    """The text of a script or a file of flags. Empty for any other."""
    with suppress(OSError), file.open("rb") as stream:
        text = stream.read(_SCRIPT_UP_TO).decode(errors="replace")
        return text if text.startswith(("#!", "-")) or file.suffix in (".sh", ".py") else ""
    return ""


def _used_by(file: Path, path: str, seen: set[Path]) -> Iterator[Path]:
    # A script that appends to a log of its own does not depend on that log.
    lines = [re.sub(r">>?\s*\S+", "", line) for line in _script(file).splitlines() if not line.startswith("# ")]
    yield from _named(lines, path, seen, in_script=True)
    if os.access(file, os.X_OK) and not file.is_relative_to("/usr") and not file.is_relative_to("/bin"):
        yield from libraries_near(file.resolve().parent)


def _program(case: Case) -> list[Path]:
    if case.is_onnx:
        from triage.programs.onnx.files import external_files

        return [case.path, *external_files(case.path)]
    return [Path(case.model.torch.source)] if case.model.torch else [case.path]


def of_program(case: Case) -> str:
    return digest(list(map(of_file, _program(case))))


@cache
def _libraries() -> list[str]:
    package = Path(triage.__file__).parent
    # In a checkout, two of its folders are links, which rglob does not enter.
    sources = (
        file for top in package.iterdir() for file in (top, *top.glob("**/*")) if file.suffix in (".py", ".toml")
    )
    return [digest(sorted(map(fingerprint, sources))), *map(version, ("onnx", "onnxruntime", "iree-base-compiler"))]


def _of_reader() -> str:
    settings = {name: value for name, value in os.environ.items() if _STEERS_A_TOOL.match(name)}
    return digest(_libraries(), load_rules(), shutil.which("llvm-symbolizer"), settings)


def _variables_in(words: Sequence[str], files: Iterable[Path]) -> dict[str, str]:
    """Look up the variables that a command or its scripts name."""
    texts = (*words, *(_script(file) for file in files))
    names = {name for text in texts for name in re.findall(r"""(?:\$\{?|["'])(\w+)""", text)} - {"PWD", "_"}
    return {name: os.environ[name] for name in names & os.environ.keys()}


def _of_depends(
    needs: Depends, toolchain: Toolchain, varied: str | None = None, changing_folders: Sequence[Path] = ()
) -> str:
    tools = [
        toolchain.tools(project) for project in needs.projects if project != varied and toolchain.spec.uses(project)
    ]
    tools += [toolchain.variant("iree", needs.reference_iree).iree] if needs.reference_iree else []
    named = (
        _named(needs.words, search_path(toolchain.variant(varied, None) if varied else toolchain), set())
        if needs.words
        else ()
    )
    files = {file for file in named if not any(map(file.is_relative_to, changing_folders))}
    # A tool's wrapper may be installed again with the same text, so a command's time counts too.
    stamps = [(file, stamp(file) if os.access(file, os.X_OK) else of_file(file)) for file in sorted(files)]
    said = (needs.settings, needs.words, _variables_in(needs.words, files))
    return digest(said, list(map(of_file, needs.files)), stamps, [t.identity for t in tools])


def of_stage(case: Case, toolchain: Toolchain, needs: Depends, upstream: Iterable[Path]) -> str:
    """Identify all that decides one stage's outcome. `upstream` is what the earlier stages wrote."""
    files = [of_file(path) for path in (*_program(case), *upstream)]
    return digest(_of_reader(), files, _of_depends(needs, toolchain))


def of_case(
    case: Case,
    toolchain: Toolchain,
    last: str,
    *,
    varied: str | None = None,
    changing_folders: Sequence[Path] = (),
    more_words: Sequence[str] = (),
) -> str:
    """Identify all that decides the outcome of the stages up to `last`.

    A bisection names each of its toolchains itself. It leaves out the project that is `varied` and the folders that its
    builds change, and adds its build command.
    """
    stages = [(name, stage.depends(case)) for name, stage in stages_of(case, toolchain.spec, last)]
    stages.append(("build", Depends(projects=(), words=more_words)))
    needs = [(name, _of_depends(depends, toolchain, varied, changing_folders)) for name, depends in stages]
    limits = (float(case.options.timeout), case.options.memory)
    return digest(_of_reader(), list(map(of_file, _program(case))), needs, limits, case.test)
