"""The one scrubber. All that is meant to be published loses what tells of the user, their machine or their secrets."""

import getpass
import os
import re
import socket
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from triage.failures.cause import essence
from triage.system import environment
from triage.system.files import cache_dir

T = TypeVar("T")

HIDDEN = "[removed]"

# detect-secrets knows these services' tokens. Its other detectors go by entropy or by a nearby word, and would
# take weights and hashes for secrets.
_DETECTORS = (
    "AWSKey", "AzureStorageKey", "DiscordBotToken", "GitHubToken", "GitLabToken", "JwtToken", "Mailchimp", "OpenAI",
    "PypiToken", "SendGrid", "Slack", "SquareOAuth", "Stripe", "TelegramBotToken", "TwilioKey",
)  # fmt: skip
_OTHER_TOKENS = (
    r"(?:gh[pousr]_|github_pat_|hf_(?![a-z_]+\b)|npm_|sk-|glpat-|xox[a-z]-|pypi-)[\w-]{16,}|AIza[\w-]{30,}",
    r"(?<=Bearer )[\w.~+/=-]{8,}|(?<=Authorization: Basic )[\w+/=]+|(?<=://)[^/\s:@]{1,200}:[^/\s@]{1,200}(?=@)",
    r"BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-+(?:\\n|[\w\s+/=:,])*",
)
_EMAIL = re.compile(r"(?<![\w.+%-])[\w.+%'-]{1,64}@[\w-]{1,64}(?:\.[\w-]{1,64}){0,8}\.[^\W\d_]{2,24}\b")
_KEY = r"PASSW(?:OR)?D|PASSPHRASE|SECRET|(?:API|ACCESS|PRIVATE|SECRET)[_-]?KEY"
_SECRET_WORD = rf"(?:{_KEY}|TOKEN|PWD|CREDENTIALS?|COOKIE|AUTHORIZATION)"
_SECRET_NAME = r"[\w-]{0,40}(?:TOKEN|SECRET|PASSW|API_?KEY|ACCESS_KEY|PRIVATE_KEY|CREDENTIAL|COOKIE)[\w-]{0,40}"
_QUOTE = r"""(?:\\{0,3}["']|&quot;|&#39;)"""
_QUOTED_SECRET = re.compile(
    r"(?<!expected )(?<!unknown )"  # a parser's "unexpected token"
    rf"{_SECRET_WORD}(?:_\w{{1,20}}(?<!_ids)(?<!_type))?{_QUOTE}?\]? *[:=] *b?(?P<quote>{_QUOTE})"
    r"(?P<value>(?:(?!(?P=quote))(?:\\.|.))++)",  # up to the closing quote, or to where the line was cut
    re.IGNORECASE,
)
_ASSIGNMENTS = (
    _QUOTED_SECRET,
    re.compile(rf"(?<![\w-]){_SECRET_NAME}=(?!{_QUOTE})(?P<value>[^\s'\"]+)", re.IGNORECASE),
    # Parsers speak of tokens too, so with a space after it that word alone names no secret.
    re.compile(
        rf"(?:(?:{_KEY}|[_-]TOKEN)(?:: | = )|--[\w-]{{0,20}}{_SECRET_WORD} )(?P<value>[^\s'\"\\,;)}}]{{6,}})",
        re.IGNORECASE,
    ),
)
_PACKAGES = re.compile(
    r"""(?<![\w.:/-])/[^\n"'(:]{0,400}?/(?:site-packages|dist-packages|toolchains/torch-extras-\w+)/"""
)
_WORD = r"""[^\s/\\"'():<>]{1,200}+"""
# A folder's name may have spaces, but no word that looks like the end of a path or like a flag.
_FOLDER = rf"{_WORD}(?:(?<![,;.])(?<!\.\w)(?<!\.\w\w)(?<!\.\w{{3}})(?<!\.\w{{4}}) (?!--?\w)(?:{_WORD}|\(\w+\))){{0,5}}"
_ROOT = r"(?<![\w.:/<*)\]-])~?/(?!dev/null|usr/\w+-linux-gnu\w*(?![\w/]))|(?<=file://)/|\b[A-Za-z]:[\\/]+"
_ABSOLUTE = re.compile(rf"(?:{_ROOT})(?:{_FOLDER}[/\\]+)+")
_HOME = re.compile(r"(?:/home|/Users|[A-Za-z]:\\+Users)[/\\]+[^\s/\\\"']+")
_ADDRESS = re.compile(r"\b0x[0-9a-f]{9,13}([0-9a-f]{3})\b")
_TEMPORARY = re.compile(r"-[0-9a-f]{6}(?=\.(?:o|so|bc)\b)")
_EVERYONE = ("root", "user", "admin", "runner", "test", "localhost", "main", "module", "func", "torch", "onnx", "iree")


@cache
def _tokens() -> re.Pattern[str]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    detectors: Any = get_mapping_from_secret_type_to_class().values()
    known = [p.pattern for d in detectors if d.__name__.removesuffix("Detector") in _DETECTORS for p in d.denylist]
    return re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join([*_OTHER_TOKENS, *known])})[\w-]*")


def _names() -> set[str]:
    names = {socket.gethostname(), socket.gethostname().partition(".")[0], Path.home().name}
    names |= {os.environ.get(variable, "") for variable in ("USER", "LOGNAME", "USERNAME", "HOSTNAME")}
    with suppress(OSError, KeyError):
        names.add(getpass.getuser())
    return {name for name in names if len(name) >= 3 and name not in _EVERYONE}


def without_values(log: str) -> str:
    """Remove the results that a run on the user's own weights or data has printed and compared."""
    log = re.sub(r"(?m)^((?:result\[\d+\]: )?(?:\d+x)*[a-z]+\d+\w*=).*", rf"\1{HIDDEN}", log)
    log = re.sub(r"(out of range) \([-\d, .]*\)|, such as \S+ to [^\s,]*[^\s,.]|\bidx=-?\d+", r"\1", log)
    return re.sub(
        r" \((?:[^()]|\([^()]*\))*\)( does not match the expected) \((?:[^()]|\([^()]*\))*\)|,? by up to [\d.e+-]*\d",
        r"\1",
        log,
    )


def _hidden(found: re.Match[str]) -> str:
    return found[0][: found.start("value") - found.start()] + HIDDEN


def each_text(value: T, change: Callable[[str], str]) -> T:
    """A value with each string in it changed, in dataclasses, lists and the values of dicts."""
    changed: Any = value
    if isinstance(value, str):
        changed = change(value)
    elif isinstance(value, dict):
        changed = {key: each_text(item, change) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        changed = type(value)(each_text(item, change) for item in value)
    elif is_dataclass(value) and not isinstance(value, type):
        changed = replace(value, **each_text(vars(value), change))
    return changed  # type: ignore[no-any-return]


class Scrubber:
    def __init__(self, folders: Iterable[Path] = (), texts: Iterable[str] = (), settings: Iterable[str] = ()) -> None:
        """Prepare to remove private places, which `folders` are.

        A secret that one of `texts` gives away is removed wherever else it stands.

        `settings` are the values of environment variables that a run was seen to print.
        """
        places = {*folders, Path.cwd(), Path.home(), cache_dir(), Path(tempfile.gettempdir())}
        self._folders = sorted((str(place) for place in places if len(place.parts) > 1), key=len, reverse=True)
        long = {value for value in (*settings, *environment.private_values()) if len(value) >= environment.LONG_FROM}
        self._long, self._short = environment.pattern_for(long), environment.pattern_for(set(settings) - long)
        values, paths = set[str](), set[str]()
        for text in set(texts):
            values.update(found["value"] for found in _QUOTED_SECRET.finditer(text) if len(found["value"]) >= 8)
            values.update(found[0] for pattern in (_tokens(), _EMAIL) for found in pattern.finditer(text))
            paths.update(found[0] for found in re.finditer(rf"{_ABSOLUTE.pattern}[\w.-]*", text) if " " in found[0])
        # A signature has a message's words without its numbers, and keeps pieces of a path that has spaces.
        values |= {rest for value in values | paths if len(rest := essence(value)) >= 6}
        values |= {rest for value in settings if len(rest := essence(value)) >= 6 and rest != value}
        self._values = sorted(values, key=len, reverse=True)
        # A user called max must not change torch.aten.max.
        patterns = [
            rf"(?<![A-Za-z0-9{'.' if len(name) < 8 else ''}]){re.escape(name)}(?![A-Za-z0-9])"
            for name in sorted(_names(), key=len, reverse=True)
        ]
        self._names = re.compile("|".join(patterns) or "(?!)")

    def _without_secrets(self, text: str) -> str:
        text = self._long.sub(HIDDEN, text)
        for value in self._values:
            text = text.replace(value, HIDDEN)
        text = _tokens().sub(HIDDEN, text)
        for pattern in _ASSIGNMENTS:
            text = pattern.sub(_hidden, text)
        return _EMAIL.sub(HIDDEN, text) if "@" in text else text

    def secrets(self, text: str) -> str:
        """Remove only the secrets, for a document whose paths must still open."""
        return self._short.sub(HIDDEN, self._without_secrets(text))

    def text(self, text: str) -> str:
        return self._short.sub(HIDDEN, self.program(text))

    def program(self, text: str) -> str:
        """Scrub a program so that it still runs. A short value of a variable is in it only by chance."""
        text = _PACKAGES.sub("site-packages/", self._without_secrets(text))
        for folder in (folder for folder in self._folders if folder in text):
            text = re.sub(rf"(?<![\w.-]){re.escape(folder)}(?![\w.-])", "/private", text)
        return self._names.sub(HIDDEN, _HOME.sub("/private", _ABSOLUTE.sub("", text)))

    def log(self, text: str) -> str:
        """Scrub a log, also of what differs from run to run. An address keeps the digits that tell its page offset."""
        return _TEMPORARY.sub("", _ADDRESS.sub(r"0x0000000000000\1", self.text(text)))

    def is_clean(self, data: bytes) -> bool:
        """Tell whether a file that cannot be edited as text holds nothing private.

        Numbers spell short addresses by chance, so those do not count.
        """
        strings = "\n".join(run.decode() for run in re.findall(rb"[ -~]{8,}", data))
        private = (*self._values, *(f"{folder}/" for folder in self._folders))
        patterns = (_tokens(), _HOME, self._names, _QUOTED_SECRET, self._long)
        return not (
            any(pattern.search(strings) for pattern in patterns)
            or any(len(address) >= 12 for address in _EMAIL.findall(strings))
            or any(text in strings for text in private)
        )
