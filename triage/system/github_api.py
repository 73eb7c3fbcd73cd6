"""The one client of GitHub's API: its address, the user's token, and patience with rate limits."""

import os
import shutil
import time
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING, Any

from triage.system.errors import NoAnswer
from triage.system.processes import Command, capture
from triage.system.progress import log

if TYPE_CHECKING:
    from requests import PreparedRequest, Response

PER_PAGE, SECONDS = 100, 60
_TRIES = 3
_LONGEST_WAIT = 120


def token() -> str | None:
    if found := os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN"):
        return found
    ended, text = capture(Command(("gh", "auth", "token")), 30) if shutil.which("gh") else (None, "")
    return text.split()[-1] if ended and ended.ok and text.strip() else None


class GitHubRefused(Exception):
    def __init__(self, answer: "Response") -> None:
        super().__init__(f"GitHub answered {answer.status_code} {answer.reason}.")
        self.answer, self.status = answer, answer.status_code


def _seconds_left(answer: "Response") -> float | None:
    """Read how long a rate limit lasts. None if the answer is none."""
    headers = answer.headers
    if answer.status_code not in (403, 429):
        return None
    if "retry-after" in headers:
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0":
        return max(float(headers.get("x-ratelimit-reset", 0)) - time.time(), 0) + 1
    return 60.0 if "rate limit" in answer.text.lower() else None


class GitHub:
    """Raises Refused, NoAnswer if a rate limit lasts, and the errors of requests, which are OSErrors.

    A renamed repository redirects. The token follows that only on the same host.
    """

    def __init__(self, token: str | None) -> None:
        self.token = token

    def _signed(self, request: "PreparedRequest") -> "PreparedRequest":
        request.headers.update({"Authorization": f"Bearer {self.token}"} if self.token else {})
        return request

    def request(self, method: str, path: str, **settings: Any) -> "Response":
        """A request that a rate limit refused had no effect, so only that kind is repeated."""
        import requests

        url = f"{os.environ.get('GITHUB_API_URL', 'https://api.github.com').rstrip('/')}/{path}"
        for tries in count(1):
            if (answer := requests.request(method, url, auth=self._signed, timeout=SECONDS, **settings)).ok:
                break
            if (wait := _seconds_left(answer)) is None:
                raise GitHubRefused(answer)
            if wait > _LONGEST_WAIT or tries >= _TRIES:
                raise NoAnswer(f"GitHub's rate limit was reached. Try again in {wait:.0f} s.")
            log.warning(f"GitHub's rate limit was reached. Waiting {wait:.0f} s.")
            time.sleep(wait)
        return answer

    def pages(self, path: str, key: str | None = None, **query: str) -> Iterator[dict[str, Any]]:
        """The entries of a list, or of the list that each page has under `key`."""
        for page in count(1):
            answer = self.request("GET", path, params={"per_page": PER_PAGE, "page": page, **query})
            yield from (entries := answer.json().get(key, []) if key else answer.json())
            if not entries or "next" not in answer.links:
                return
