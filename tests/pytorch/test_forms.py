"""Each equivalent form of an aten op gives what the op gives, on ties, infinities and NaN too."""

import pytest

from triage.pytorch.exporting.lines import FORMS

ODD = "torch.tensor([[1, 1, -inf, 0.5, nan, 2, inf], [0, -0.5, 3, 3, -2, 0, 1]])"
BAG = "x.T, torch.tensor([1, 0, 6, 2, 2]), torch.tensor([0, 2, 2])"
CALLS = {
    "cummax": ["odd, 1", "odd, 0"],
    "cummin": ["odd, -1"],
    "histc": ["odd[1], 5, -2, 3", "x, 3, -0.5, 0.5"],
    "searchsorted": ["odd[1].sort()[0], x.round()", "x.round().sort()[0], x.round(), right=True, out_int32=True"],
    "sort": ["odd, stable=True", "odd, stable=True, dim=0, descending=True", "odd, stable=True, descending=True"],
    "median": ["x", "x, 0, True", "odd, 1"],
    "_cdist_forward": [f"x, x.flip(1), {p}, None" for p in (0.0, 1.0, 2.0, "inf")],
    "constant_pad_nd": ["odd, [2, -3]", "x, [-1, -1, 1, 0], 2.0"],
    "_embedding_bag": [BAG, f"{BAG}, False, 1, False, None, False, 2", f"{BAG}, False, 2"],
    "_embedding_bag_forward_only": [f"{BAG}, False, 0, False, x[0, :5]"],
    "abs": ["z", "z * 1e30", "z * 0"],
    "mul": ["x, 2 - 1j", "z, 1j"],
    "fft_fft": ["x", "z, 4, 0, 'ortho'"],
    "fft_ifft": ["z, 5", "z, None, -1, 'forward'"],
    "fft_rfft": ["x", "x, 10, -1, 'forward'"],
    "fft_irfft": ["z", "z, 7", "z, 20, -1, 'ortho'"],
    "fft_fftn": ["x", "z, [3], [0]"],
    "fft_fft2": ["x"],
}


def test_each_form_is_named_and_tested():
    from triage.pytorch.exporting import forms

    assert set(FORMS) == set(forms._FORMS) == set(CALLS)


@pytest.mark.parametrize("name", CALLS)
def test_a_form_gives_what_its_op_gives(name):
    import torch

    from triage.pytorch.exporting import forms

    x = torch.randn(2, 7, generator=torch.Generator().manual_seed(0))
    names = {"torch": torch, "inf": torch.inf, "nan": torch.nan, "x": x, "z": torch.complex(x, x.flip(1))}
    names["odd"] = eval(ODD, names)
    for call in CALLS[name]:
        ours, theirs = (
            eval(f"f({call})", names | {"f": f}) for f in (forms._FORMS[name], getattr(torch.ops.aten, name))
        )
        if "bag" in name:
            ours, theirs = ours[0], theirs[0]
        torch.testing.assert_close(ours, theirs, equal_nan=True, rtol=1e-5, atol=1e-5)
