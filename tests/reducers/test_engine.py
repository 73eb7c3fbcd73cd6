"""Properties of the search, on lists of numbers."""

from hypothesis import given
from hypothesis import strategies as st

from triage.reducers.engine import Engine, Pass
from triage.system.files import digest

PASSES = (
    Pass("grow", lambda xs: [0], lambda xs, sites: (*xs, 1)),
    Pass("drop", lambda xs: range(len(xs)), lambda xs, at: tuple(x for i, x in enumerate(xs) if i not in at)),
    Pass(
        "halve",
        lambda xs: range(len(xs)),
        lambda xs, at: tuple(x // 2 if i in at else x for i, x in enumerate(xs)),
        together=False,
    ),
)
lists = st.lists(st.integers(0, 99), max_size=20).map(tuple)


def size(xs):
    return len(xs), sum(xs)


def erratic(seed):
    return lambda xs, *_: int(digest(seed, xs), 16) % 3 == 0


@given(lists, st.integers())
def test_it_ends_at_a_fixed_point_and_only_takes_smaller_accepted_cases(start, seed):
    taken = [start]
    best = Engine(start, size, erratic(seed), on_better=taken.append).run(PASSES)
    assert best == taken[-1]
    assert all(erratic(seed)(after) and size(after) < size(before) for before, after in zip(taken, taken[1:]))  # noqa: B905, RUF007
    neighbours = (step.edit(best, [site]) for step in PASSES for site in step.sites(best))
    assert not any(erratic(seed)(other) for other in neighbours if size(other) < size(best))


@given(lists, st.integers(), st.integers(2, 5))
def test_jobs_do_not_change_the_result(start, seed, jobs):
    assert Engine(start, size, erratic(seed), jobs).run(PASSES) == Engine(start, size, erratic(seed)).run(PASSES)


@given(st.sets(st.integers(0, 999), min_size=1, max_size=3))
def test_a_few_needed_items_are_found_in_few_tests(needed):
    tests = []

    def accepts(xs, *_):
        tests.append(xs)
        return needed <= set(xs)

    assert set(Engine(tuple(range(1000)), size, accepts).run(PASSES[1:2])) == needed
    assert len(tests) <= 40 * len(needed)


def test_a_pass_that_comes_again_tries_few_sites_one_by_one():
    dropped = []

    def accepts(xs, best, step):
        dropped.append((best[0], len(best) - len(xs)))
        return len(xs) == 8 and xs[1:] == best[1:] and xs[0] > 0

    Engine((2,) * 8, size, accepts).run(PASSES[1:])
    before, again = ({count for first, count in dropped if first == value} for value in (2, 1))
    assert (before, again) == ({0, 1, 2, 4, 8}, {0, 1, 8})
