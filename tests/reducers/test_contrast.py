"""The search for the nearest passing variant, on programs that are sets of features."""

from hypothesis import given
from hypothesis import strategies as st

from triage.reducers.reasons.contrast import ContrastSearch, Variant, Variation

FEATURES = st.frozensets(st.sampled_from("abcdef"))


def removals(program):
    return [Variation("attribute", name, "", "", lambda other, name=name: other - {name}) for name in sorted(program)]


def search(program, causes, most=99, jobs=1):
    return ContrastSearch(Variant(program, None), [removals], lambda it: not it.program & causes, most, jobs)


@given(causes=FEATURES.filter(bool), others=FEATURES, jobs=st.integers(1, 4))
def test_it_finds_each_cause_and_nothing_else(causes, others, jobs):
    assert {change.subject for change in search(causes | others, causes, jobs=jobs).run(combine=True)} == causes


@given(first=st.integers(2, 21))
def test_it_takes_the_smallest_step_that_passes(first):
    def to(version):
        return Variation(
            "opset", "1", "", str(version), lambda _: version, nearer=[to(n) for n in range(2, 21) if version == 21]
        )

    found = ContrastSearch(Variant(1, None), [lambda _: [to(21)]], lambda it: it.program >= first, most=9).run(
        combine=True
    )
    assert [change.after for change in found] == [str(first)]


def test_a_search_that_was_cut_short_says_so():
    short, whole = (search(frozenset("abcdef"), frozenset("f"), most) for most in (3, 99))
    assert (short.run(combine=True), short.is_exhaustive) == ((), False)
    assert (len(whole.run(combine=True)), whole.is_exhaustive) == (1, True)
