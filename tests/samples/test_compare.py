"""The comparison, and the second look that may excuse a difference."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triage.programs.data import Data
from triage.samples.compare import HIGH_FLOOR, LOW_FLOOR, NO_FLOOR, Tolerance, compare, worst_mismatch
from triage.samples.review import Comparison, SecondOpinion, comparison_of, review
from triage.samples.sample import GIVEN, Sample
from triage.system.errors import BadInput

MASKS = (-1e4, -1e9, float(np.finfo(np.float32).min), -np.inf, np.inf, 1e9)


@settings(max_examples=400)
@given(
    seed=st.integers(0, 2**32),
    size=st.integers(1, 300),
    exponent=st.integers(-30, 1),
    mask=st.sampled_from(MASKS),
    masked=st.sampled_from([0, 0.1, 0.5, 0.95]),
    error=st.sampled_from([-1, -2, 0.01, -0.01, 1, 1e6, np.nan, np.inf]),
    floor=st.sampled_from([NO_FLOOR, LOW_FLOOR, HIGH_FLOOR]),
)
def test_one_error_in_any_unmasked_element_is_noticed_at_any_scale(seed, size, exponent, mask, masked, error, floor):
    random = np.random.default_rng(seed)
    scale = 10.0 ** (exponent if masked else exponent + 29 * (seed % 2))
    expected = np.float32(scale * random.uniform(0.05, 1, size) * random.choice([-1, 1], size))
    place = random.integers(size)
    expected[(random.random(size) < masked) & (np.arange(size) != place)] = mask
    rounded = np.where(np.abs(expected) < 1e38, expected * np.float32(1 - 2e-7), expected)
    assert compare(rounded, expected, Tolerance(floor)) is None
    with np.errstate(over="ignore"):
        rounded[place] *= 1 + error
    found = compare(rounded, expected, Tolerance(floor))
    assert f"index {place} " in found.text
    assert found.is_gross or abs(error) < 1 or abs(expected[place]) < 0.1 * scale


@given(st.integers(0, 2**32), st.sampled_from([0.0, 2.0, -1.0]))
def test_where_nothing_cancels_a_tiny_element_matters_beside_large_ones(seed, factor):
    random = np.random.default_rng(seed)
    expected = np.float32(10.0 ** random.uniform(-30, 30, 20))
    actual = expected.copy()
    actual[random.integers(20)] *= factor
    assert compare(actual, expected, Tolerance(NO_FLOOR)).is_gross


@pytest.mark.parametrize(
    ("actual", "expected", "agree"),
    [
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), True),
        (np.float32([np.nan]), np.float32([1]), False),
        (np.float32([-np.inf]), np.float32([np.inf]), False),
        (np.float32([1.00001]), np.float32([1]), True),
        (np.float32([9, 9, 0.0005]), np.float32([9, 9, 0]), True),
        (np.float32([1e30, 1, 0.0005]), np.float32([1e30, 1, 0]), False),
        (np.zeros(32000, np.float32), np.full(32000, 1 / 32000, np.float32), False),
        (np.float32([0]), np.float32([1e-42]), True),
        (np.float32([[1]]), np.float32([1]), False),
        (np.float32([1]), np.int32([1065353216]), False),
        (np.float16([1]), np.array([1], ml_dtypes.bfloat16), False),
        (np.int32([1]), np.int64([1]), False),
        (np.int8([-1]), np.uint8([255]), True),
        (np.int8([1, 0]), np.array([True, False]), True),
        (np.int64([2**62]), np.int64([2**62 + 1]), False),
        (np.float32(2), np.float32(3), False),
    ],
)
def test_comparison(actual, expected, agree):
    assert (compare(np.asarray(actual), np.asarray(expected)) is None) == agree


def test_each_result_counts_unless_it_is_ignored_or_random():
    one, two, long = np.float32([1]), np.float32([2]), np.float32([2, 2])
    assert worst_mismatch([one, one], [one, two], Tolerance()).result == 1
    assert worst_mismatch([one, one], [one, None], Tolerance()) is None
    assert worst_mismatch([one], [two], Tolerance(), random={0}) is None
    assert not worst_mismatch([one], [long], Tolerance(), random={0}).in_values
    assert not worst_mismatch([one], [one, one], Tolerance()).in_values


@pytest.mark.parametrize(
    ("flags", "actual", "agree"),
    [
        (["--expected_f32_threshold=0.1"], 1.09, True),
        (["--expected_f32_threshold=0.1"], 1.11, False),
        (["--expected_f16_threshold=0.1"], 1.09, False),
        (["--expected_rtol=0.1"], 1.09, True),
        (["--equality_mode=exact"], 1.000001, False),
        (["--equality_mode=exact", "--equality_mode=approximate"], 1.000001, True),
    ],
)
def test_the_flags_of_iree_run_module_mean_what_they_do_there(flags, actual, agree):
    assert (compare(np.float32([actual]), np.float32([1]), Tolerance.of(None, flags)) is None) == agree


def test_a_threshold_that_is_no_number():
    with pytest.raises(BadInput, match="needs a number"):
        Tolerance.of(None, ["--expected_f32_threshold=0,1"])


@pytest.mark.parametrize(
    ("actual", "typed", "agree"),
    [
        ("0.33333 0.00123", "0.3333 0.0012", True),
        ("0.33333 0", "0.3333 0.0001", False),
        ("1 0.00014", "1 0.0001", False),
    ],
)
def test_typed_numbers_count_to_their_last_digit(actual, typed, agree):
    sample = Sample.given((), [Data(f"2xf32={typed}")], GIVEN)
    assert (comparison_of(sample, [Data(f"2xf32={actual}")], Tolerance(NO_FLOOR), ()).mismatch() is None) == agree


EXPECTED = np.linspace(1, 2, 100, dtype=np.float32)


def off_by(error, place=slice(None)):
    (actual := EXPECTED.copy())[place] += error
    return actual


def ruling(actual, tolerance=None, noise=None, is_an_edge=False, **second_opinion):
    doubt = Comparison([actual], [EXPECTED], tolerance or Tolerance(LOW_FLOOR), is_an_edge=is_an_edge)
    moves = [] if noise is None else [[np.broadcast_to(noise, EXPECTED.shape)]]
    return review(doubt, SecondOpinion(lambda: moves, **second_opinion))


def test_noise_excuses_only_as_much_as_it_is():
    assert ruling(off_by(0.03), noise=0.03).outcome == "rounding"
    assert "2% off by norm" in ruling(off_by(0.03), noise=0.03).note
    assert ruling(off_by(0.03), noise=0.003).outcome == "wrong"
    assert ruling(off_by(0.03)).outcome == "wrong"
    # One element may be far out in the noise, but not all of them.
    assert ruling(off_by(0.1, 7), noise=0.03).outcome == "rounding"
    assert ruling(off_by(0.1), noise=0.03).outcome == "wrong"


@pytest.mark.parametrize(
    ("image", "error", "outcome"),
    [("3x16x16xf32=0", 6e-4, "rounding"), ("3x16x16xf32=0", 6e-3, "wrong"), ("f32=0", 6e-4, "wrong")],
)
def test_the_errors_for_a_blank_image_add_up_further_than_nudges_do(image, error, outcome):
    doubt = Comparison([off_by(error, 7)], [EXPECTED], Tolerance(LOW_FLOOR), inputs=[Data.parse(image)])
    assert review(doubt, SecondOpinion(lambda: [[np.full(EXPECTED.shape, 5e-5)]])).outcome == outcome


@pytest.mark.parametrize(("count", "error", "agrees"), [(8, 2e-4, True), (8, 9e-4, False), (80, 2e-4, False)])
def test_a_few_logits_near_zero_carry_the_rounding_of_the_others(count, error, agrees):
    (expected := np.full(40_000, -6, np.float32))[:count] = 0.03
    (actual := expected.copy())[:count] += error
    assert (compare(actual, expected, Tolerance(LOW_FLOOR), np.full(40_000, 2e-5)) is None) == agrees


def test_an_element_that_falls_the_other_way_excuses_no_other():
    flips = np.float64(np.arange(100) == 7)
    assert ruling(off_by(1, 7), noise=flips).outcome == "rounding"
    assert "index 8 " in ruling(off_by(1, [7, 8]), noise=flips).mismatch.text


def test_a_result_that_is_mostly_noise_neither_passes_nor_fails():
    assert ruling(off_by(1), noise=1.0).outcome == "unknown"


def test_the_users_tolerance_replaces_the_noise_but_was_not_chosen_for_an_edge():
    tight = Tolerance.of((1e-3, 0), ())
    assert ruling(off_by(0.03), tight, noise=0.03).outcome == "wrong"
    assert ruling(off_by(0.03), tight, noise=0.03, is_an_edge=True).outcome == "rounding"


def test_a_result_that_is_not_defined_does_not_count():
    assert ruling(off_by(1), undefined=lambda: "Div divides by zero").outcome == "unknown"
    assert (
        review(Comparison(None, [EXPECTED], Tolerance()), SecondOpinion(undefined=lambda: "why")).outcome == "unknown"
    )
    assert review(Comparison(None, [EXPECTED], Tolerance()), SecondOpinion()).outcome == "wrong"


@pytest.mark.parametrize(
    ("second", "outcome"),
    [
        (EXPECTED, "wrong"),
        (off_by(1e-3), "wrong"),
        (off_by(1), "equal"),
        (off_by(5), "unknown"),
        (off_by(5, slice(50)), "wrong"),
        (off_by(np.inf), "wrong"),
        (EXPECTED[:50], "unknown"),
    ],
)
def test_blame_needs_a_second_reference_that_does_not_dispute_it(second, outcome):
    assert ruling(off_by(1), second=lambda: ("the other", [second])).outcome == outcome


def test_an_overflow_that_the_second_reference_shares_is_no_excuse():
    assert ruling(off_by(np.inf), second=lambda: ("the other", [off_by(np.inf)])).outcome == "wrong"


@pytest.mark.parametrize(("size", "count", "error", "agrees"), [
    (100_000, 1, 7e-5, True), (100_000, 1, 2e-4, False), (100_000, 50, 7e-5, False), (1000, 1, 7e-5, False),
])  # fmt: skip
def test_among_many_elements_a_stray_one_just_past_the_noise_is_noise(size, count, error, agrees):
    expected = np.full(size, 1e-3, np.float32)
    (actual := expected.copy())[:count] += error
    assert (compare(actual, expected, Tolerance(LOW_FLOOR), np.full(size, 1e-5)) is None) == agrees
