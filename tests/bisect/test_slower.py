"""Slowdowns: the judging on made-up times, and the whole search on a repository with a planted one."""

import random
from itertools import count
from pathlib import Path

import pytest

from tests.support import toy_project as toy
from tests.support.known_cases import CASES, OLD_IREE
from tests.support.toy_project import bisect
from triage import api
from triage.bisect.slower import most_changed
from triage.speed.ratios import (
    Ratio,
    compared,
    is_a_step,
    judge_a_gain,
    judge_against,
    judge_between,
    judge_the_bad_end,
)
from triage.trials.speeds import DispatchTime
from triage.verdicts import Outcome


def outcomes(ratio, noise, judge=judge_the_bad_end, drift=1.0):
    """Of a hundred comparisons, on a machine that gets slower by `drift` with every run."""
    chance, found = random.Random(0), []
    for _ in range(100):
        runs = count()

        def watch(seconds, runs=runs):
            return lambda: seconds * drift ** next(runs) * chance.lognormvariate(0, noise)

        found.append(compared(watch(0.01), watch(0.01 * ratio), judge)[0])
    return found


@pytest.mark.parametrize(("noise", "drift"), [(0.01, 1), (0.1, 1), (0.6, 1), (0.01, 1.1)])
def test_noise_and_drift_are_no_slowdown(noise, drift):
    assert Outcome.SAME not in outcomes(1, noise, drift=drift)


def test_a_quiet_machine_tells_and_a_noisy_one_cannot():
    assert set(outcomes(1.3, 0.03)) == {Outcome.SAME}
    assert set(outcomes(1, 0.03)) == {Outcome.PASSES}
    assert outcomes(1.3, 0.6).count(Outcome.DIFFERENT) > 90


def test_points_between_go_to_the_nearer_end_and_a_gradual_slowdown_has_no_step():
    whole = Ratio(0.69, 0.65, 0.73)
    assert set(outcomes(1.05, 0.05, judge_between(whole))) == {Outcome.PASSES}
    assert set(outcomes(1.9, 0.05, judge_between(whole))) == {Outcome.SAME}
    assert is_a_step(Ratio(0.02, 0, 0.04), whole, whole)
    assert not is_a_step(Ratio(0.25, 0.24, 0.26), Ratio(0.3, 0.29, 0.31), whole)


@pytest.mark.whole
def test_a_planted_slowdown_is_found_and_none_is_named_without_one():
    project = toy.Project()
    project.configure()
    good = project.commit("Work", main=toy.WORKS + "sleep 0.03\n")
    fast = project.idle(1)
    slow = project.commit("Work harder", main=toy.WORKS + "sleep 0.25\n")
    project.idle(1)
    answer = bisect(project, good, build_dir=project.build, slower="compile")
    assert (answer.commit, answer.slowdown > 1, "compile time made" in answer.summary()) == (slow, True, True)
    answer = bisect(project, good, fast, build_dir=project.build, slower="compile")
    assert (answer.change, answer.commit) == (None, None)
    assert answer.summary().startswith(("It is not slower", "Cannot tell"))


def test_it_needs_a_good_end():
    with pytest.raises(api.BadInput, match="needs --good"):
        api.bisect(api.Question("iree", slower="run"), CASES["runtime-bad-shape"].mlir)


@pytest.mark.whole
def test_the_compilations_of_real_releases_are_timed():
    question = api.Question("iree", OLD_IREE, "20240724.964", clone=False, slower="compile")
    answer = api.bisect(question, CASES["runtime-bad-shape"].mlir)
    assert "times as long" in answer.probes[1].why


@pytest.mark.whole
def test_the_dispatch_that_changed_is_named_and_the_search_resumes():
    question = api.Question("iree", "3.14.0", "3.10.0", clone=False, nightlies=False, slower="run")
    model = Path(__file__).parents[1] / "data/speed/blocks.onnxtxt"
    answer = api.bisect(question, model)
    assert (answer.change, answer.dispatch.ops[0], " ms to " in answer.summary()) == ("fixed", "onnx.MatMul", True)
    assert api.bisect(question, model).seconds == answer.seconds


def test_dispatches_are_matched_by_the_users_op():
    def profile(names, *shares):
        ops = (("onnx.Conv",), ("onnx.Add",))
        return tuple(DispatchTime(*each, source="here") for each in zip(names, shares, ops, strict=True))

    found = most_changed(profile("ab", 0.9, 0.1), profile("cd", 0.55, 0.45), (1.0, 2.0))
    assert (found.name, found.fast_name, found.seconds, found.fast_seconds) == ("d", "b", 0.9, 0.1)


@pytest.mark.parametrize("noise", [0.02, 0.15, 0.5])
def test_a_limit_and_a_gain_are_not_crossed_by_noise(noise):
    assert Outcome.SAME not in outcomes(1.9, noise, judge_against(2))
    assert Outcome.PASSES not in outcomes(2.1, noise, judge_against(2))
    assert set(outcomes(8, noise, judge_against(2))) == {Outcome.SAME}
    assert Outcome.PASSES not in outcomes(1, noise, judge_a_gain)
