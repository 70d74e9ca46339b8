"""The `fit` commands that the app offers."""

from typing import NamedTuple


class FitCommand(NamedTuple):
    """What a fit is of, and the tables that it takes."""

    title: str
    tables: tuple[str, ...]


METHODS = {
    "fit_hospital": FitCommand("A hospital, from its ward stays", ("visits",)),
    "fit_stays": FitCommand("Lengths of stay", ("stays",)),
    "fit_claims": FitCommand("Hidden states behind claims", ("events", "people")),
    "fit_joint": FitCommand("A marker and survival", ("measurements", "people")),
    "fit_mortality": FitCommand("Who will die, from their claims", ("events", "people")),
}
