"""What a user may choose in the fit of a hospital."""

import datetime

from pydantic import Field

from estimators.core.holidays import holiday_dates
from sim.core.spec import Array, Spec

# A fitted model has the holidays of so many years after its extract.
YEARS_AHEAD = 5


class NetworkOptions(Spec):
    """The options of `fit_network`."""

    holidays: str | tuple[datetime.date, ...] = Field((), union_mode="left_to_right")
    """Public holidays: a country's code, such as `BR` or `GB-ENG`, or a list of past and future dates."""
    drift: bool = True
    """Whether to look for a level of demand that drifts. Without it, bands are usually too narrow."""

    def holiday_dates(self, first: datetime.date, last: datetime.date) -> Array:
        """The holidays in order: those given or, of a country, those from `first` until well after `last`."""
        return holiday_dates(self.holidays, first, datetime.date(last.year + YEARS_AHEAD, 12, 31))
