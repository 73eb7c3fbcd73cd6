"""From what the user typed to models."""

import fnmatch
import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from triage.opening.catalogue import catalogue
from triage.programs.model import SUFFIXES, Model, TorchSource, origin_of
from triage.programs.torch_scripts import export_in
from triage.system.errors import BadInput, did_you_mean
from triage.system.files import digest, read_json, safe_name
from triage.system.own_files import MARK

_E2ESHARK_PREFIX = re.compile(r"^(?:pytorch/models/)+")
_ATTACHED = (".txt", ".gz", ".tgz", ".zip", ".md", ".onnxtxt")
_FLAG_FILES = ("run_module_io_flags.txt", "test_data_flags.txt")
ONNX_START = re.compile(rb"\x08[\x01-\x20][\x12\x1a\x3a]")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# The hub still serves its oldest models without an owner.
_OWNERLESS = (
    (re.compile(r"t5-(small|3b|11b)"), "google-t5"),
    (re.compile(r"bert-(base|large)-[\w-]*(cased|chinese)"), "google-bert"),
    (re.compile(r"distil(gpt2|bert-base-[\w-]+|roberta-base)"), "distilbert"),
    (re.compile(r"gpt2-(medium|large)"), "openai-community"),
    (re.compile(r"(xlm-)?roberta-(base|large)"), "FacebookAI"),
)
_IMPOSTORS = (
    (re.compile(rb"version https://git-lfs"), "a Git LFS pointer, not the model. Run `git lfs pull`"),
    (re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE), "an HTML page, not the model. Download the raw file"),
    (re.compile(rb"\x1f\x8b"), "compressed with gzip. Rename it to end in .gz"),
)
DATA_SUFFIXES = (".data", ".onnx_data", ".bin", ".npy", ".npz", ".pb", ".pt", ".pth", ".vmfb", ".irpa", ".safetensors")
_ABOUT_A_FOLDER = ("README", "LICENSE", "CHANGELOG")
_IN_A_REPORT = re.compile(rb"\b(iree-(compile|opt|run-module|benchmark-module)|torch-mlir-opt) |func\.func @|: error: ")


def _check_content(path: Path) -> None:
    try:
        with path.open("rb") as stream:
            start = stream.read(512)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if not start.strip():
        raise BadInput(f"{path} is empty.")
    for pattern, what in _IMPOSTORS:
        if pattern.match(start):
            raise BadInput(f"{path} is {what}.")
    form = SUFFIXES[path.suffix.lower()]
    if form != "pytorch" and start.startswith(b"PK\x03\x04"):
        raise BadInput(f"{path} is a zip archive, such as a PyTorch checkpoint, not {form.upper()}.")
    if form == "onnx" and re.match(rb"ML\xefR|\s*(module|func\.func|//)", start):
        raise BadInput(f"{path} is MLIR, not ONNX. Rename it to end in .mlir.")
    if form == "onnx" and re.match(rb"\s*<?\s*ir_version:", start):
        raise BadInput(f"{path} is ONNX text. Rename it to end in .onnxtxt.")
    if form == "mlir" and ONNX_START.match(start):
        raise BadInput(f"{path} is ONNX, not MLIR. Rename it to end in .onnx.")


def _file(path: Path) -> Model:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise BadInput(f"{path} is not a kind of model that triage reads: {', '.join(SUFFIXES)}.")
    _check_content(path)
    path = Path(os.path.abspath(path))
    name = path.parent.name if path.stem == "model" and path.parent != Path.cwd() else path.stem
    torch = None
    if SUFFIXES[suffix] == "pytorch":
        route = export_in(path).route if suffix == ".py" else ""
        torch = TorchSource("script" if suffix == ".py" else "pt2", str(path), os.getcwd(), route=route)
    return Model(safe_name(name), SUFFIXES[suffix], path, torch)


def flag_file_in(folder: Path) -> Path | None:
    """The flags with which a test of iree-test-suites is run."""
    return next((folder / name for name in _FLAG_FILES if (folder / name).is_file()), None)


def _folder(path: Path) -> Model | None:
    """The folder as one model, if it is one."""
    data = sorted(path.glob("test_data_set_*"))
    name = safe_name(path.resolve().name)
    if data and (path / "model.onnx").exists():
        return replace(_file(path / "model.onnx"), name=name, test_data=data[0].absolute())
    if flag_file_in(path) and (programs := sorted(path.glob("model.mlir*"))):
        return replace(_file(programs[0]), name=name)
    if (path / "config.json").exists() and not any(path.glob("*.onnx")):
        return Model(name, "pytorch", torch=TorchSource("hub", str(path.resolve())))
    return None


def open_model(text: str) -> Model:
    """One model: a path, a catalogue name or a Hugging Face id, tried in that order."""
    path = Path(text).expanduser()
    if path.is_file():
        return _file(path)
    if path.is_dir() and (model := _folder(path)):
        return model
    known = catalogue()
    name = _E2ESHARK_PREFIX.sub("", text)
    if found := next((model for key, model in known.items() if key.lower() == name.lower()), None):
        return found
    if path.is_dir():
        raise BadInput(f"{text} is a folder, but not one model.")
    if (
        path.suffix.lower() in (*SUFFIXES, *_ATTACHED)
        or text.startswith((".", "/", "~"))
        or ("/" in text and path.parent.is_dir())
    ):
        siblings = [str(other) for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise BadInput(f"{text} does not exist.{did_you_mean(text, siblings)}")
    owner = next((owner for pattern, owner in _OWNERLESS if pattern.fullmatch(text)), None)
    if owner or _HUB_ID.fullmatch(text):
        return Model(safe_name(text), "pytorch", torch=TorchSource("hub", f"{owner}/{text}" if owner else text))
    hint = did_you_mean(name, known) or " `triage models` lists the catalogue."
    raise BadInput(f"{text} is not a file, a catalogue name or a Hugging Face id (owner/name).{hint}")


def is_model_script(text: str) -> bool:
    """Tell whether a script builds a model. Others must not be run just for being in a folder or an archive."""
    defines = all(re.search(rf"^{name}\b.*=", text, re.MULTILINE) for name in ("model", "inputs"))
    return (
        defines
        or any(call in text for call in ("torch.onnx.export", "torch.export.export", "aot.export"))
        or "SHARK_CHECK[" in text
    )


def _is_result(folder: Path) -> bool:
    return (folder / MARK).exists() or {"format", "record"} <= read_json(folder / "result.json").keys()


def _is_a_model(path: Path) -> bool:
    suffix = path.suffix.lower()
    is_known = suffix in SUFFIXES or suffix in (".onnxtxt", ".onnxtext")
    return is_known and (suffix != ".py" or is_model_script(path.read_text("utf-8", "replace")))


def _may_be_attached(path: Path) -> bool:
    return path.suffix.lower() not in (*DATA_SUFFIXES, ".py", ".toml") and not path.name.upper().startswith(
        _ABOUT_A_FOLDER
    )


def is_a_report(path: Path) -> bool:
    """Tell whether a file is Markdown that names one of the tools, or has MLIR in it."""
    is_markdown = path.suffix.lower() in (".md", ".markdown") and _may_be_attached(path) and path.is_file()
    return is_markdown and bool(_IN_A_REPORT.search(path.read_bytes()))


def _paths_below(folder: Path) -> Iterator[Path]:
    """The models. A folder that has a bug report in it, or no model at all, is an inbox, where every file counts."""
    paths = list(_everything_below(folder))
    models = {path for path in paths if path.is_dir() or _is_a_model(path)}
    is_an_inbox = not models or any(map(is_a_report, paths))
    return (path for path in paths if path in models or (is_an_inbox and _may_be_attached(path)))


def _everything_below(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name in ("site-packages", "triage-out") or _is_result(path):
            continue
        if path.is_dir():
            if any(path.glob("test_data_set_*")) or ((path / "config.json").exists() and not any(path.glob("*.onnx"))):
                yield path
            elif not path.is_symlink():
                yield from _everything_below(path)
        elif path.is_file():
            yield path


def expand(text: str) -> list[str]:
    path = Path(text).expanduser()
    if path.is_dir() and _folder(path) is None:
        found = [str(below) for below in _paths_below(path)]
        return found or [text]
    if path.exists() or not any(character in text for character in "*?["):
        return [text]
    pattern = _E2ESHARK_PREFIX.sub("", text).lower()
    matches = [
        p
        for p in sorted(glob.glob(str(path), recursive=True))
        if os.path.isdir(p) or Path(p).suffix.lower() in (*SUFFIXES, ".onnxtxt", ".zip", ".gz") or is_a_report(Path(p))
    ]
    matches = [each for match in matches for each in expand(match)]
    if matches := matches or [name for name in catalogue() if fnmatch.fnmatch(name.lower(), pattern)]:
        return matches
    raise BadInput(f"{text} matches no file and no catalogue name.")


def find_models(
    texts: Sequence[str], open_one: Callable[[str], Model] = open_model
) -> tuple[list[Model], dict[str, str]]:
    """The models that names, globs and folders stand for, with distinct names.

    The second value maps each unreadable file that a folder or glob held to its problem, since it must not
    stop the others. One that was named alone is an error, and so is a name that is no file.
    """
    models, unreadable = {}, {}
    # A shell's glob also names the data beside the models.
    for text in [
        text for text in texts if not (os.path.isfile(text) and text.lower().endswith(DATA_SUFFIXES))
    ] or texts:
        for each in expand(text):
            try:
                model = open_one(each)
                models[model.name, origin_of(model)] = model
            except BadInput as error:
                if each == text and (len(texts) == 1 or not os.path.isfile(text)):
                    raise
                unreadable[each] = str(error)
    found = list(models.values())
    for rename in (
        lambda m: f"{Path(origin_of(m)).parent.name}-{m.name}",
        lambda m: f"{m.name[:50]}-{digest(origin_of(m))[:6]}",
    ):
        counts = Counter(model.name.lower() for model in found)
        found = [replace(m, name=safe_name(rename(m))) if counts[m.name.lower()] > 1 else m for m in found]  # type: ignore[no-untyped-call]
    return found, unreadable
