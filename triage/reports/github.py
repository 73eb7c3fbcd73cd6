"""Search GitHub, and post to it when the user says so."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count, islice
from typing import TypeVar

from github import Auth, Github, GithubException
from requests import RequestException

from triage import github_access
from triage.errors import BadInput, NoAnswer
from triage.failures import Failure
from triage.files import digest, read_text
from triage.reports.privacy import each_text
from triage.reports.results import Report, Result
from triage.reports.write import scrubber_for

T = TypeVar("T")

_RECENT = 100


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
        """From issue.md as it now is, so that the user's edits count."""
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


def _client(token: str | None) -> Github:
    # The client's own retries would repeat a POST.
    return Github(
        auth=Auth.Token(token) if token else None,
        base_url=github_access.api_url(),
        retry=None,
        lazy=True,
        per_page=_RECENT,
        seconds_between_requests=0,
        seconds_between_writes=0,
    )


def _explained(error: GithubException, repository: str) -> BadInput:
    data = error.data if isinstance(error.data, dict) else {}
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


def _call(request: Callable[[], T], repository: str) -> T:
    """A request that a rate limit refused had no effect, so only that kind is repeated."""
    for tries in count(1):
        try:
            return request()
        except GithubException as error:
            if error.status >= 500:
                raise
            if not github_access.waited_for_rate_limit(error.status, error.headers or {}, str(error.data), tries):
                raise _explained(error, repository) from None
    raise AssertionError


def search(result: Result) -> list[dict[str, object]]:
    """Issues that share the failure's words. They may be about another bug."""
    assert result.report and result.failure
    repository, failure = result.report.repository, each_text(result.failure, scrubber_for(result).text)
    site = failure.frames[0].rpartition("::")[2] if failure.kind == "crash" and failure.frames else None
    phrase = max(re.findall(r"[A-Za-z]+(?: [A-Za-z]+){1,5}", failure.message), key=len, default=None)
    words = [word for word in (failure.op, site or (phrase if failure.kind != "numerics" else None)) if word]
    query = " ".join(
        [
            f"repo:{repository}",
            "is:issue",
            *('"' + re.sub(r'["\\]', " ", word)[:80] + '"' for word in words or [failure.kind]),
        ]
    )
    try:
        found = _call(lambda: list(islice(_client(github_access.token()).search_issues(query), 10)), repository)
    except (GithubException, RequestException):
        raise NoAnswer("GitHub cannot be reached, so nothing was searched.") from None
    return [
        {"number": issue.number, "title": issue.title, "state": issue.state, "url": issue.html_url} for issue in found
    ]


def post(draft: Draft) -> tuple[str, bool]:
    """The post's address, and whether it is new. One that is already there is never sent again."""
    if (token := github_access.token()) is None:
        raise BadInput("Posting needs a token. Set GITHUB_TOKEN, or run `gh auth login`.")
    repo = _client(token).get_repo(draft.repository)

    def existing() -> str | None:
        posts: Iterable[object]
        if draft.comment_on is None:
            posts = islice(repo.get_issues(state="all", sort="created", direction="desc"), _RECENT)
        else:
            posts = repo.get_issue(draft.comment_on).get_comments()
        return next(
            (str(getattr(p, "html_url", "")) for p in posts if draft.mark in (getattr(p, "body", None) or "")), None
        )

    def send() -> str:
        if draft.comment_on is None:
            return repo.create_issue(draft.title, draft.body).html_url
        return repo.get_issue(draft.comment_on).create_comment(draft.body).html_url

    try:
        if url := _call(existing, draft.repository):
            return url, False
    except (GithubException, RequestException):
        raise NoAnswer("GitHub cannot be reached. Nothing was posted.") from None
    try:
        return _call(send, draft.repository), True
    except (GithubException, RequestException):
        try:
            if url := _call(existing, draft.repository):
                return url, True
        except (GithubException, RequestException):
            pass
    raise NoAnswer("GitHub did not confirm the post. Run the command again: it looks for the post before it sends one.")
