"""Properties of the bisection's search, on histories given as text: p passes, s same, d different."""

import math

from hypothesis import given
from hypothesis import strategies as st

from triage.bisect.search import Boundary, find_other_end, narrow
from triage.pipeline import Outcome

OUTCOMES = {"p": Outcome.PASSES, "s": Outcome.SAME, "d": Outcome.DIFFERENT}
histories = st.text("psd", max_size=40)


def prober(history):
    asked = []
    return lambda index: (asked.append(index), OUTCOMES[history[index]])[1], asked


@given(histories, st.booleans(), st.lists(st.integers(0, 1), min_size=42, max_size=42))
def test_the_answer_is_a_real_change_with_only_skips_between(middle, broke, costs):
    history, last = f"p{middle}s" if broke else f"s{middle}p", len(middle) + 1
    probe, asked = prober(history)
    found = narrow(Boundary(0, last) if broke else Boundary(last, 0), probe, costs.__getitem__)
    assert (history[found.passing], history[found.failing]) == ("p", "s")
    assert found.change == ("broke" if broke else "fixed")
    assert all(history[index] == "d" and index in asked for index in found.hidden)
    assert len(asked) == len(set(asked))


@given(st.integers(1, 500), st.integers(1, 500))
def test_a_clean_history_takes_log2_probes(passing, failing):
    probe, asked = prober("p" * passing + "s" * failing)
    assert narrow(Boundary(0, passing + failing - 1), probe) == Boundary(passing - 1, passing)
    assert len(asked) <= math.ceil(math.log2(passing + failing))


@given(histories, histories)
def test_the_other_end_is_found_whenever_there_is_one(before, after):
    history = f"{before}s{after}"
    probe, asked = prober(history)
    found = find_other_end(len(before), len(history), probe)
    assert (found is None) == ("p" not in history)
    assert found is None or (history[found.passing], history[found.failing]) == ("p", "s")
    assert len(asked) == len(set(asked))


def test_cheap_probes_come_first():
    probe, asked = prober("ppsssssss")
    narrow(Boundary(0, 8), probe, cost=lambda index: index > 2)
    assert max(asked) == 2
