"""The issue's text, in the form of the project that owns the failure."""

import platform
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from urllib.parse import quote, urlencode

from triage import __version__
from triage.bisect.answer import REPOSITORIES, Bisection, Place
from triage.failures import Failure
from triage.failures.cause import essence
from triage.failures.failure import NO_LOWERING
from triage.reports import numbers, script
from triage.reports.bundle import Bundle
from triage.reports.markdown import block, code, folded, mermaid, prose, side_by_side, title_of
from triage.reports.numbers import small_data
from triage.reports.privacy import Scrubber, each_text, without_values
from triage.results.result import Result
from triage.samples.sample import OTHER_COMPILATION
from triage.stages import stage_named
from triage.system.files import human_size
from triage.toolchains import Toolchain, targets
from triage.trials.mlir_as_given import EXECUTABLE_MODE

BODY_LIMIT = 65_536
URL_LIMIT = 7_500
TOO_LONG = "(Too long for a link. Paste this from issue.md.)"
_FOLDED = re.compile(r"^<details>.*?^</details>", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class IssueTemplate:
    repository: str
    headings: tuple[str | None, str | None, str, str | None]
    """The headings of what happened, the steps, the versions and the rest. None continues the section before."""
    template: str | None = None
    field_ids: tuple[str, ...] = ()


_PLAIN = ("What fails", "Repro", "Versions", "More")
FORMS = {
    "iree": IssueTemplate(
        "iree-org/iree",
        ("What happened?", "Steps to reproduce your issue", "Version information", "Additional context"),
        "bug_report.yml",
        ("what-happened", "reproducing", "version", "additional-context"),
    ),
    "torch-mlir": IssueTemplate("llvm/torch-mlir", _PLAIN),
    "pytorch": IssueTemplate("pytorch/pytorch", ("🐛 Describe the bug", None, "Versions", None)),
    "onnxscript": IssueTemplate("microsoft/onnxscript", _PLAIN),
    "onnx": IssueTemplate("onnx/onnx", _PLAIN),
    "llvm": IssueTemplate("llvm/llvm-project", _PLAIN),
}


@dataclass(frozen=True)
class Issue:
    form: IssueTemplate
    title: str
    sections: tuple[str, ...]
    component: str

    @property
    def body(self) -> str:
        parts = []
        for index, (heading, text) in enumerate(zip(self.form.headings, self.sections, strict=True)):
            if index == 2 and self.form.field_ids:
                parts.append(f"### What component(s) does this issue relate to?\n\n{self.component}")
            parts.append(f"### {heading}\n\n{text}" if heading else text)
        return "\n\n".join(parts) + "\n"

    def _shorter_and_shorter(self) -> Iterator[tuple[str, ...]]:
        """Yield the sections whole, then without their folded parts, and then with fewer of them."""
        yield self.sections
        yield (*self.sections[:3], self.sections[3] and TOO_LONG)
        unfolded = [_FOLDED.sub(TOO_LONG, text) for text in self.sections]
        for kept in ((0, 1, 2), (0, 2), ()):
            yield tuple(text if index in kept or not text else TOO_LONG for index, text in enumerate(unfolded))

    def link(self) -> str:
        """Return the address of a new issue, with as much filled in as a URL holds."""
        form = self.form
        for sections in self._shorter_and_shorter():
            if form.template:
                fields = {"template": form.template, **dict(zip(form.field_ids, sections, strict=True))}
            else:
                fields = {"body": replace(self, sections=sections).body}
            if len(url := new_issue_link(form.repository, title=self.title, **fields)) <= URL_LIMIT:
                break
        return url


def new_issue_link(repository: str, **fields: str) -> str:
    return f"https://github.com/{repository}/issues/new?{urlencode(fields, quote_via=quote)}"


def form_for(failure: Failure) -> IssueTemplate:
    return FORMS.get(failure.owner) or FORMS[stage_named(failure.stage).project]


def _ops_of(result: Result) -> str:
    """Name the repro's ops, for a failure that no one op is to blame for."""
    names = result.repro.op_names if result.repro else ()
    return " and ".join(names) if 0 < len(names) <= 3 else "a program"


def _title(result: Result, failure: Failure) -> str:
    tool, failing_pass = stage_named(failure.stage).subject, result.diagnosis.failing_pass
    reason = failure.reason
    if failure.is_crash:
        site = failing_pass or "::".join(failure.frames[0].split("::")[-2:] if failure.frames else ())
        parts = [f"{tool} crashes", site and f"in {site}", failure.op and f"on {failure.op}"]
    elif reason and reason.kind == NO_LOWERING:
        parts = [f"No lowering for {failure.op}", None if reason.condition else "in any form that was tried"]
    elif failure.is_slow:
        parts = [numbers.title(result, failure.op or _ops_of(result))]
    elif failure.traits.title and (failure.op or failure.stage != "model-run"):
        parts = [failure.traits.title.format(op=failure.op or _ops_of(result), tool=tool)]
        if failing_pass and failure.is_timeout:
            parts.append(f"in {failing_pass}")
    else:
        parts = [
            failure.op and f"{failure.op}:",
            essence(failure.message) if failure.stage != "model-run" else failure.message,
        ]
    if (exporter := failure.details.get("exporter")) in ("dynamo", "torchscript"):
        parts = ["[ONNX]", *parts, f"({exporter} exporter)"]
    elif reason:
        parts.append(reason.condition.replace("`", ""))
    return title_of(" ".join(filter(None, parts)))


def _cut(text: str, lines: int, characters: int, where: str, width: int | None = None) -> str:
    """Shorten a listing. A program's lines are kept whole, since it would not parse otherwise."""
    shown = (
        line if len(line) <= (width or len(line)) else f"{line[:width]} [...]" for line in text.strip("\n").splitlines()
    )
    kept = "\n".join(islice(shown, lines))[:characters]
    return kept if kept == text.strip("\n") else f"{kept}\n[cut here; the whole is {where} in the zip]"


def _reference(result: Result, seen: Failure) -> str:
    options = (result.repro.case if result.repro else result.case).options
    if seen.details["reference"] != OTHER_COMPILATION:
        return seen.details["reference"]
    flags = f"with {code(' '.join(options.reference_flags))}" if options.reference_flags else None
    release = options.reference_iree and f"by IREE {code(options.reference_iree)}"
    return " ".join(filter(None, ["the same program, compiled", release, flags]))


def _compile_flags(result: Result) -> Sequence[str]:
    """The flags of the repro, or else of the model, with the CPU by name."""
    flags = (result.repro.run if result.repro else result.run).compile_flags
    if any(flag.endswith("=host") for flag in flags):
        return targets.with_the_host_by_name(Toolchain(result.toolchain).iree, flags)
    return flags


def _the_dispatch(result: Result, bundle: Bundle, room: int) -> str:
    path = result.diagnosis.dispatch
    if path is None or path.name not in bundle.files:
        return ""
    listing = block(_cut(bundle.text(path.name), 200, room // 2, path.name), "mlir")
    if result.failure and result.failure.is_wrong_numbers:
        return folded("The model's first wrong dispatch", listing)
    command = shlex.join(["iree-compile", path.name, *_compile_flags(result), EXECUTABLE_MODE, "-o", "/dev/null"])
    return folded("The one dispatch that fails", f"{listing}\n\n{block(command, 'sh')}")


def _the_one_pass(result: Result, bundle: Bundle, room: int) -> str:
    path, argv = result.diagnosis.ir_before, result.diagnosis.one_pass
    if not argv or path is None or path.name not in bundle.files:
        return ""
    listing = block(_cut(bundle.text(path.name), 200, room // 2, path.name), "mlir")
    command = block(shlex.join(word.replace("{}", path.name) for word in argv), "sh")
    return folded("One pass shows it", f"{code(path.name)}:\n\n{listing}\n\n{command}")


def _in_the_pipeline(found: Bisection) -> list[str]:
    place, suspects = found.place or Place(), found.suspects[:3]
    lines = [f"- **Changed in:** {prose(text)}" for text in [place.about_the_pass or place.about_the_phase] if text]
    lines += [f"- **Upstream:** {prose(found.upstream)}"] if found.upstream else []
    lines += ["- **Suspects,** which are guesses:"] * bool(suspects)
    return lines + [f"  - {code(each.name)} {code(each.subject)}: {prose(each.why)}" for each in suspects]


def _what_happened(result: Result, failure: Failure, seen: Failure) -> str:
    found = result.diagnosis
    lines = []
    if (advice := result.advice) and not advice.is_to_file:
        verdict = "This is fixed already." if advice.action == "upgrade" else "This is probably no bug of this project."
        lines.append(f"> **{verdict}** {prose(advice.text)}\n")
    op = f" at {code(failure.op)}" if failure.op else ""
    is_slow = failure.is_slow
    what = f"is slow{op}" if is_slow else f"fails{op} in {code(failure.stage or 'the pipeline')}"
    lines.append(f"{code(result.name)} {what}{'. The repro takes' * bool(is_slow and result.repro)}:\n")
    shown = [seen.message, *seen.frames[:5]] if seen.is_crash else [seen.message]
    lines.append(block("\n  ".join(line[:400] for line in shown)) + "\n")
    expected = "It takes about as long as the reference." if is_slow else stage_named(failure.stage).expected
    lines.append(f"- **Expected:** {expected}")
    signal = f", by {seen.details['signal']}" if "signal" in seen.details else ""
    against = f" The reference is {_reference(result, seen)}." if "reference" in seen.details else ""
    lines.append(f"- **Actual:** {code(failure.kind)}{signal}.{against}")
    if (speed := result.run.speed) and is_slow and result.repro:
        share = (
            f" {code(failure.op)} takes {speed.shares[failure.op]:.0%} of that."
            if failure.op in speed.shares and failure.op
            else ""
        )
        lines.append(f"- **The whole model:** {prose(str(speed))}.{share}")
    lines += numbers.what_was_tried(found.tried) if is_slow else []
    if reason := failure.reason:
        lines.append(f"- **Reason:** {prose(reason.text)}")
        if reason.source:
            lines.append(f"- **In the source:** {reason.source} {code(reason.quote) if reason.quote else ''}".rstrip())
    if found.target:
        lines.append(f"- **Where:** {prose(found.target.text)}")
    if edge := failure.details.get("edge"):
        lines.append(f"- **Found** by a search of inputs, {prose(edge)}. Typical inputs are right.")
    if found.failing_pass:
        lines.append(
            f"- **Failing pass:** {code(found.failing_pass)}"
            + (f", in the {code(found.phase)} phase" if found.phase else "")
        )
    if result.repro and (others := result.repro.other_neighbours):
        lines.append(f"- **Passes** {'; '.join(map(prose, others[:3]))}")
    if result.bisection:
        lines.append(f"- **Bisected:** {_bisected(result.bisection)}")
        lines += _in_the_pipeline(result.bisection)
    if found.workarounds:
        lines.append(f"- **Workaround:** {prose(str(found.workarounds[0]))}")
    return "\n".join(lines)


def _steps(result: Result, bundle: Bundle, room: int) -> str:
    repro, found = result.repro, result.diagnosis
    if repro is None or not bundle.has_repro:
        why = prose(" ".join(bundle.notes))
        missing = f"There is no reduced repro. The attached zip has the log and the versions. {why}"
        return "\n\n".join(filter(None, [missing, _the_dispatch(result, bundle, room), _settings(result)]))
    forms = ("repro.mlir", "repro.onnxtxt") if not repro.case.is_pytorch else ()
    name = next(name for name in (*forms, repro.path.name) if name in bundle.files)
    parts = []
    if not name.endswith(".onnx"):
        listing = block(
            _cut(bundle.text(name), 400, room, name),
            {"py": "python", "mlir": "mlir"}.get(name.partition(".")[2], "text"),
        )
        parts.append(f"{code(name)}:\n\n{listing}" if listing.count("\n") <= 32 else folded(name, listing))
    parts.append(block("\n".join(script.commands(repro, from_mlir=True).lines)[:room], "sh"))
    if name != "repro.py" and "repro.py" in bundle.files:
        listing = block(_cut(bundle.text("repro.py"), 100, room, "repro.py"), "python")
        parts.append(f"From PyTorch, {code('python repro.py')} fails the same way:\n\n{listing}")
    if found.torch_mlir_version and found.torch_mlir_pipeline and repro.failure.stage != "torch-mlir":
        alone = block(shlex.join(["torch-mlir-opt", found.torch_mlir_pipeline, "repro.mlir"]), "sh")
        parts.append(f"It fails the same way on torch-mlir {code(found.torch_mlir_version)}:\n\n{alone}")
    if repro.variant and {repro.variant.name, f"repro{repro.variant.suffix}"} <= bundle.files.keys():
        failing, passing = (bundle.text(stem + repro.variant.suffix) for stem in ("repro", "passes"))
        both = block(_cut(side_by_side(failing, passing), 60, room, repro.variant.name, width=400), "diff")
        parts.append(f"The failing form (`-`) beside the nearest that gets past the failure (`+`):\n\n{both}")
    if script.TIMING_SCRIPT in bundle.files:
        parts.append(numbers.the_other_side(bundle))
    if (faster := found.faster_form) and faster.name in bundle.files:
        parts.append(numbers.the_faster_form(faster.name, bundle.text(faster.name)))
    parts += [small_data(repro) if script.data_files(repro) else "", _the_dispatch(result, bundle, room)]
    parts.append(_the_one_pass(result, bundle, room))
    if repro.run.parameters or any(data.file for data in script.data_files(repro).values()):
        parts.append("The data files are in the attached zip.")
    if repro.held:
        parts.append(f"**The repro holds {repro.held}**, since made-up ones do not show the failure.")
    return "\n\n".join(filter(None, [*parts, _settings(result)]))


def _settings(result: Result) -> str:
    """How the whole model was exported and compiled, where the commands above do not say it."""
    options, source = result.case.options, result.case.model.torch
    given: dict[str, object] = {}
    if source:
        export, seen = options.export, result.failure.details if result.failure else {}
        given = {
            "model": source.source if source.form == "hub" and not source.source.startswith("/") else None,
            "mode": result.case.route,
            "exporter": export.exporter or seen.get("exporter") or (result.case.route == "onnx" and "torch's default"),
            "opset": export.opset or seen.get("opset"),
            "dtype": export.dtype,
            "dynamic axes (input:axis)": " ".join(
                [*(f"{i}:{axis}" for i, axis in export.dynamic), *export.dynamic_names]
            ),
            "layers": export.layers,
            "decomposed": " ".join(export.decompose),
            "rewritten": " ".join((*export.forms, *export.changes)),
            "own translations of": " ".join(export.symbolics),
            "weights": "random" if export.random_weights or source.always_random else None,
        }
    given["input shapes"] = " ".join("x".join(map(str, shape)) for shape in options.input_shapes)
    given["converted to opset"] = options.onnx_opset
    given["import flags"] = " ".join(options.import_flags)
    if result.repro is None:
        given["compile flags"] = " ".join(_compile_flags(result))
        given["run flags"] = " ".join(options.run_flags)
    listed = ", ".join(f"{name} {code(str(value))}" for name, value in given.items() if value)
    return f"The whole model's settings: {listed}." if listed else ""


def _versions(result: Result) -> str:
    versions = result.run.versions
    # A wheel's package has the version of its project.
    names = [name for name in sorted(versions) if not name.endswith("-compiler")]
    lines = [f"{name[7:]} (export)" if name.startswith("export-") else name for name in names]
    lines = [f"{line}: {versions[name]}" for line, name in zip(lines, names, strict=True)]
    lines += [f"Target: {result.target}"] if result.target else []
    lines += [f"Ran on: {result.run.ran_on}"] if result.run.ran_on not in (None, "local") else []
    return block(
        "\n".join([*lines, f"Python: {platform.python_version()}", f"OS: {platform.system()} {platform.machine()}"])
    )


def _findings(result: Result, failure: Failure) -> list[str]:
    found, repro, bisection = result.diagnosis, result.repro, result.bisection
    certainty = "" if failure.owner_verified else " (a guess)"
    lines = (
        [f"Owner{certainty}: {failure.owner}, because {prose('; '.join(failure.evidence))}."]
        if failure.evidence
        else []
    )
    if complaint := failure.details.get("onnx_checker"):
        lines.append(f"The MLIR verifies, but as ONNX the checker rejects it: {code(complaint)}")
    if found.module or found.source:
        lines.append("In the model: " + " at ".join(map(code, filter(None, [found.module, found.source]))))
    if others := [op for op in failure.blockers if op != failure.op]:
        lines.append("Other ops of the model that fail when tried alone: " + ", ".join(map(code, others[:50])))
    lines += [f"Seen to work: {prose(str(way))}" for way in found.workarounds[1:]]
    if found.dispatch_name:
        what = "first wrong" if failure.is_wrong_numbers else "failing"
        lines.append(f"The {what} dispatch of the whole model is {code(found.dispatch_name)}.")
    if repro:
        lines.append(
            f"Reduced from {repro.original_ops} ops and {human_size(repro.original_bytes)} "
            f"to {repro.ops} and {human_size(repro.bytes)}."
        )
        lines += map(prose, repro.notes)
    if bisection:
        lines += [f"{name} range: {link}" for name, link in bisection.links.items()]
        lines += map(prose, bisection.remarks[:5])
    return [f"- {line[:3000]}" for line in lines]


def _bisected(found: Bisection) -> str:
    commit = found.commit and f"https://github.com/{REPOSITORIES[found.project]}/commit/{found.commit}"
    links = ", from ".join(filter(None, [commit, found.pull_request]))
    summary = f"{prose(found.summary())} ({links})" if links else prose(found.summary())
    return f"{summary}. {prose(found.certainty)}" if found.certainty else summary


def _more(result: Result, failure: Failure, bundle: Bundle, replayed: bool, room: int) -> str:
    parts = []
    if findings := _findings(result, failure):
        parts.append(folded("Diagnosis", "\n".join(findings)))
    # The diff is of the repro, whose constants are public only if it is.
    if (
        bundle.has_repro
        and result.bisection
        and (place := result.bisection.place)
        and place.diff
        and result.bisection.of_the_repro
    ):
        parts.append(
            folded("What the pass makes, before (-) and after (+) the change", block("\n".join(place.diff), "diff"))
        )
    if result.repro and result.repro.graph and bundle.has_repro:
        parts.append(folded("Graph of the repro", mermaid(result.repro.graph, failure.op)))
    parts.append(folded("Log", block(_cut(bundle.text("failure.log"), 400, room, "failure.log", width=400))))
    checked = (
        "The zip was unpacked in an empty folder, and its `repro.sh` showed this failure."
        if replayed
        else "The zip's repro was **not** seen to replay."
    )
    signature = code((result.repro.failure if result.repro else failure).signature)
    parts.append(
        f"Drafted by a tool, iree-triage {__version__}. {checked if bundle.has_repro else ''} Signature: {signature}"
    )
    return "\n\n".join(parts)


def compose(result: Result, bundle: Bundle, replayed: bool, scrubber: Scrubber) -> Issue:
    # Scrubbed before anything is cut or quoted, since half a secret would not be recognised.
    repro = result.repro and replace(
        each_text(result.repro, scrubber.text), case=result.repro.case, run=result.repro.run
    )
    result = replace(each_text(result, scrubber.text), repro=repro)
    assert result.failure
    # The reason is found on the user's own data.
    failure = result.failure = replace(result.failure, reason=each_text(result.failure.reason, without_values))
    form, room, seen = form_for(failure), 24_000, repro.failure if repro else failure
    seen = seen if bundle.has_repro else replace(seen, message=without_values(seen.message))
    while True:
        what, steps, versions, more = (
            scrubber.program(text)
            for text in (
                _what_happened(result, failure, seen),
                _steps(result, bundle, room),
                _versions(result),
                _more(result, failure, bundle, replayed, room),
            )
        )
        # Without headings of their own, the last part belongs before the versions.
        sections = (what, steps, versions, more) if form.headings[3] else (what, f"{steps}\n\n{more}", versions, "")
        component = (
            "Runtime" if failure.stage == "inference" and failure.kind not in ("numerics", "slow") else "Compiler"
        )
        issue = Issue(form, _title(result, failure), sections, component)
        # Room is kept for the title's line and for the mark that makes posting safe to retry.
        if len(issue.body.encode("utf-16-le")) // 2 <= BODY_LIMIT - 500 or room < 100:
            return issue
        room //= 2
