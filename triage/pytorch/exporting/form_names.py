"""The aten ops that `forms` has another form of, each with a few words on it. This file needs no torch."""

FORMS = {"cummax": "as comparisons in doubling steps", "cummin": "as comparisons in doubling steps"}
