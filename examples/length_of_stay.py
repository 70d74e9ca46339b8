"""An outsider's function, a bug of the usual kind, and the property test that finds it.

Run `python examples/length_of_stay.py` to see the smallest table on which it goes wrong.
"""

import pandas as pd
from hypothesis import Phase, given, settings

from sim.strategies import stay_tables


def still_in_hospital(stays: pd.DataFrame, day: float) -> float:
    """The Kaplan-Meier share of patients who stay longer than `day`.

    The bug: it takes the rows one at a time. Where one patient leaves on the very day that another's
    record ends, the second may or may not count as at risk, as the sort happens to put them.
    """
    share, at_risk = 1.0, len(stays)
    for stay in stays.sort_values("los").itertuples():
        if stay.los <= day and pd.notna(stay.destination):
            share *= 1 - 1 / at_risk
        at_risk -= 1
    return share


def still_in_hospital_fixed(stays: pd.DataFrame, day: float) -> float:
    """The same, with each day's departures taken together."""
    left = stays.loc[stays["destination"].notna() & (stays["los"] <= day), "los"].value_counts()
    share = 1.0
    for los, count in left.items():
        share *= 1 - count / (stays["los"] >= los).sum()
    return share


def check_row_order_does_not_matter(function):
    """Raises, with the smallest table that Hypothesis can find, if reversing the rows changes the answer."""

    @settings(derandomize=True, deadline=None, phases=[Phase.generate, Phase.shrink], max_examples=100)
    @given(stay_tables())
    def test(stays):
        forwards, backwards = function(stays, 7), function(stays[::-1], 7)
        assert abs(forwards - backwards) < 1e-12, f"{forwards} or {backwards}, from\n{stays}"

    test()


if __name__ == "__main__":
    check_row_order_does_not_matter(still_in_hospital_fixed)
    try:
        check_row_order_does_not_matter(still_in_hospital)
    except AssertionError as error:
        print(f"The share still in hospital after a week is {error}")
