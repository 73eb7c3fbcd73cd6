"""The aten ops that `forms` has another form of, each with a few words on it. This file needs no torch."""

FORMS = {
    "cummax": "as comparisons in doubling steps",
    "cummin": "as comparisons in doubling steps",
    "histc": "as a count of comparisons",
    "searchsorted": "as a count of comparisons",
    "sort": "by counting the elements before each",
    "median": "by counting the elements before each",
    "_cdist_forward": "as a sum of differences",
    "constant_pad_nd": "as slices and a concatenation",
    "_embedding_bag": "as a masked sum of rows",
    "_embedding_bag_forward_only": "as a masked sum of rows",
    "abs": "of the real and imaginary parts",
    "mul": "of the real and imaginary parts",
    **{f"fft_{name}": "as a product with its matrix" for name in ("fft", "ifft", "rfft", "irfft", "fftn", "fft2")},
}
