"""Properties of the bisection's search, on histories given as text: p passes, s same, d different."""

import math
import random
import statistics

from hypothesis import given
from hypothesis import strategies as st

from triage.bisect.search import find_other_end, weights_for
from triage.narrowing import Boundary, expected_probes, narrow, probes_needed
from triage.verdicts import Outcome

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


@given(st.text("pd", max_size=20), st.text("sd", max_size=20), st.booleans(), st.data())
def test_any_weights_and_costs_give_the_same_answer_as_none(passing, failing, broke, data):
    history = f"p{passing}{failing}s" if broke else f"s{failing}{passing}p"
    numbers = st.lists(st.floats(0, 1e6), min_size=len(history), max_size=len(history))
    ends = Boundary(0, len(history) - 1) if broke else Boundary(len(history) - 1, 0)
    steered = narrow(ends, prober(history)[0], data.draw(numbers).__getitem__, weights=data.draw(numbers))
    assert steered == narrow(ends, prober(history)[0])


def probes_for(culprit, suspects, commits=100):
    probe, asked = prober("p" * culprit + "s" * (commits + 1 - culprit))
    found = narrow(Boundary(0, commits), probe, weights=weights_for(commits + 1, suspects))
    assert found.failing == culprit
    # Both sides of the answer have to be seen, also where one is an end.
    return len({*asked, culprit - 1, culprit})


@given(st.lists(st.integers(1, 100), min_size=1, max_size=5, unique=True))
def test_a_right_first_guess_takes_two_probes(suspects):
    assert probes_for(suspects[0], suspects) == 2


def test_a_hundred_commits_take_few_builds_and_wrong_guesses_cost_little():
    """The true commit is first in 8 of 10, second or third in 1, and not among the suspects in 1."""
    chance, counts = random.Random(0), {}
    for rank in [0] * 320 + [1, 2] * 20 + [5] * 40:
        commits = chance.sample(range(1, 101), 6)
        counts.setdefault(rank, []).append(probes_for(commits[rank], commits[:5]))
    assert statistics.mean(count for each in counts.values() for count in each) <= 3.5
    assert statistics.mean(counts[5]) <= math.log2(100) + 2.5


def test_the_forecast_is_what_the_search_then_takes():
    weights = weights_for(31, [7, 20])
    needed = probes_needed(Boundary(0, 30), weights)
    for culprit, count in needed.items():
        probe, asked = prober("p" * culprit + "s" * (31 - culprit))
        narrow(Boundary(0, 30), probe, weights=weights)
        assert len(asked) == count
    assert (len(needed), 2 < expected_probes(Boundary(0, 30), weights) < math.log2(30)) == (30, True)


def test_a_long_run_of_commits_that_do_not_build_is_left_soon():
    probe, asked = prober("p" * 20 + "d" * 60 + "p" * 10 + "s" * 11)
    assert narrow(Boundary(0, 100), probe) == Boundary(89, 90)
    assert len(asked) < 20
