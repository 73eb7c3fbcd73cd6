"""The inputs in data/faults, and short ways to run them. Their expected answers are model-labelled."""

from tests.support import DATA
from tests.support.known_cases import iree
from triage import api

FAULTS = DATA / "faults"
CURRENT = iree("3.14.0")
NO_REPRO = api.Settings(reduce=False)
EVERYTHING = api.Settings()


def given(inputs=(), expected=(), toolchain=CURRENT, **options):
    return api.Given(toolchain, api.Options(**options), inputs, expected)


def once(inputs=(), expected=(), **options):
    """With no search of further inputs."""
    return given(inputs, expected, search=api.Search(is_on=False), **options)
