"""Search GitHub, and post to it when the user says so."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from triage.failures import Failure
from triage.reports.privacy import each_text
from triage.reports.write import scrubber_for
from triage.results.result import Report, Result
from triage.system import github_api
from triage.system.errors import BadInput, NoAnswer
from triage.system.files import digest, read_text
from triage.system.github_api import PER_PAGE, GitHub, GitHubRefused


@dataclass(frozen=True)
class Draft:
    """Exactly what is sent."""

    repository: str
    title: str
    body: str
    comment_on: int | None
    mark: str
    """In the body, so that a post whose answer was lost can be found again."""

    @property
    def place(self) -> str:
        if self.comment_on:
            return f"a comment on {self.repository}#{self.comment_on}"
        return f"a new issue in {self.repository}, titled: {self.title}"

    @classmethod
    def of(cls, report: Report, failure: Failure, comment_on: int | None = None) -> "Draft":
        """Read a draft from issue.md as it now is, so that the user's edits count."""
        first, _, rest = read_text(report.issue).partition("\n")
        title, body = (
            (first[2:].strip(), rest.strip()) if first.startswith("# ") else (report.title, f"{first}\n{rest}".strip())
        )
        mark = f"<!-- triage:{digest(failure.cause, title if comment_on is None else body)} -->"
        return cls(report.repository, title, f"{body}\n\n{mark}", comment_on, mark)


def check_repository(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]*/(?!\.\.?$)[\w.-]+", name):
        raise BadInput(f"--to {name} is not of the form OWNER/NAME.")
    return name


def _explained(error: GitHubRefused, repository: str) -> BadInput:
    data = {}
    with suppress(ValueError, TypeError):
        data = dict(error.answer.json())
    details = [
        e.get("message") or f"{e.get('field')} is {e.get('code')}" if isinstance(e, dict) else str(e)
        for e in data.get("errors", ())
    ]
    advice = {
        401: "The token is wrong or has expired. Set GITHUB_TOKEN, or run `gh auth login`.",
        403: f"The token may not write issues in {repository}.",
        404: f"{repository}, or that issue, does not exist or is hidden from this token.",
        410: f"{repository} has issues turned off.",
        422: "GitHub refused the content.",
    }
    said = "; ".join([str(data.get("message", "")), *details]).strip("; ")
    return BadInput(f"{advice.get(error.status, 'GitHub refused the request.')} ({error.status}: {said})")


def search(result: Result) -> list[dict[str, object]]:
    """Find the issues that share the failure's words. They may be about another bug."""
    assert result.report and result.failure
    repository, failure = result.report.repository, each_text(result.failure, scrubber_for(result).text)
    site = failure.frames[0].rpartition("::")[2] if failure.is_crash and failure.frames else None
    phrase = max(re.findall(r"[A-Za-z]+(?: [A-Za-z]+){1,5}", failure.message), key=len, default=None)
    words = [word for word in (failure.op, site or (phrase if not failure.is_wrong_numbers else None)) if word]
    query = " ".join(
        [
            f"repo:{repository}",
            "is:issue",
            *('"' + re.sub(r'["\\]', " ", word)[:80] + '"' for word in words or [failure.kind]),
        ]
    )
    try:
        found = list(islice(GitHub(github_api.token()).pages("search/issues", "items", q=query), 10))
    except (GitHubRefused, OSError) as error:
        if isinstance(error, GitHubRefused) and error.status < 500:
            raise _explained(error, repository) from None
        raise NoAnswer("GitHub cannot be reached, so nothing was searched.") from None
    return [
        {name: issue[name] for name in ("number", "title", "state")} | {"url": issue["html_url"]} for issue in found
    ]


def post(draft: Draft) -> tuple[str, bool]:
    """The post's address, and whether it is new. One that is already there is never sent again."""
    if (token := github_api.token()) is None:
        raise BadInput("Posting needs a token. Set GITHUB_TOKEN, or run `gh auth login`.")
    github, path = GitHub(token), f"repos/{draft.repository}/issues"
    content = {"body": draft.body} if draft.comment_on else {"title": draft.title, "body": draft.body}
    path += f"/{draft.comment_on}/comments" if draft.comment_on else ""

    def existing() -> str | None:
        recent = github.pages(path, state="all", sort="created", direction="desc")
        posts = github.pages(path) if draft.comment_on else islice(recent, PER_PAGE)
        return next((str(each["html_url"]) for each in posts if draft.mark in (each.get("body") or "")), None)

    is_sent = False
    try:
        if url := existing():
            return url, False
        is_sent = True
        if (answer := github.request("POST", path, json=content)).status_code == 201:
            return str(answer.json()["html_url"]), True
    except (GitHubRefused, OSError, KeyError) as error:
        if isinstance(error, GitHubRefused) and error.status < 500:
            raise _explained(error, draft.repository) from None
        if not is_sent:
            raise NoAnswer("GitHub cannot be reached. Nothing was posted.") from None
    with suppress(GitHubRefused, OSError):
        if url := existing():
            return url, True
    raise NoAnswer("GitHub did not confirm the post. Run the command again: it looks for the post before it sends one.")
