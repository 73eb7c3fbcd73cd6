"""What every request to GitHub's API needs: its address, the user's token, and patience with rate limits."""

import os
import shutil
import time
from collections.abc import Mapping

from triage.errors import NoAnswer
from triage.processes import Command, capture
from triage.progress import log

_TRIES = 3
_LONGEST_WAIT = 120


def api_url() -> str:
    return os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")


def token() -> str | None:
    if found := os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN"):
        return found
    ended, text = capture(Command(("gh", "auth", "token")), 30) if shutil.which("gh") else (None, "")
    return text.split()[-1] if ended and ended.ok and text.strip() else None


def _seconds_left(status: int, headers: Mapping[str, object], body: str) -> float | None:
    named = {name.lower(): str(value) for name, value in headers.items()}
    if status not in (403, 429):
        return None
    if "retry-after" in named:
        return float(named["retry-after"])
    if named.get("x-ratelimit-remaining") == "0":
        return max(float(named.get("x-ratelimit-reset", 0)) - time.time(), 0) + 1
    return 60.0 if "rate limit" in body.lower() else None


def waited_for_rate_limit(status: int, headers: Mapping[str, object], body: str, tries: int) -> bool:
    """False if the answer is no rate limit. Raises NoAnswer if the limit lasts long, or has been met too often."""
    if (wait := _seconds_left(status, headers, body)) is None:
        return False
    if wait > _LONGEST_WAIT or tries >= _TRIES:
        raise NoAnswer(f"GitHub's rate limit was reached. Try again in {wait:.0f} s.")
    log.warning(f"GitHub's rate limit was reached. Waiting {wait:.0f} s.")
    time.sleep(wait)
    return True
