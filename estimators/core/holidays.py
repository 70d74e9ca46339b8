"""Public holidays, from a country's code or a list."""

import datetime
from collections.abc import Sequence

import numpy as np

from sim.core.errors import InputError, suggest
from sim.core.spec import Array


def holiday_dates(
    holidays: str | Sequence[datetime.date], first: datetime.date, last: datetime.date
) -> Array:
    """The holidays in order, as `datetime64[D]`.

    Args:
        holidays: Dates, which are all kept; or the code of a country or region, such as `BR` or `GB-ENG`.
        first: A date in the first year that is wanted of a country.
        last: A date in the last.
    """
    if not isinstance(holidays, str):
        return np.unique(np.array(holidays, "datetime64[D]"))
    # The calendars of every country take a while to import.
    from holidays import country_holidays, list_supported_countries

    country, _, region = holidays.upper().partition("-")
    countries = list_supported_countries()
    if country not in countries:
        remedy = "Give a country's two-letter code, such as BR, or with a region, such as GB-ENG."
        raise InputError(f"'{holidays}' is not a country's code.", remedy, key="holidays")
    if region and region not in countries[country]:
        raise InputError(
            f"'{region}' is not a region of {country}.", suggest(region, countries[country]), key="holidays"
        )
    years = range(first.year, last.year + 1)
    return np.array(sorted(country_holidays(country, region or None, years)), "datetime64[D]")
