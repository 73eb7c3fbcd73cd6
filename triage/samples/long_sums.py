"""What the order of a float32 sum can cost, beside the sum. It runs in a model's own Python too.

At worst each term costs half a unit in the last place. The comparison's margin makes up for taking a third of that.
"""

SHORT_SUM = 2048.0
"""So many terms cost no more than any op's rounding is allowed."""
FOR_EACH_TERM = 2.0**-24 / 6
MOST_FOR_A_SUM = 0.02


def cost_of_the_order(terms: float) -> float:
    return min(max(terms - SHORT_SUM, 0) * FOR_EACH_TERM, MOST_FOR_A_SUM)
