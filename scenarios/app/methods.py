"""The `fit` commands that the app offers."""

from typing import NamedTuple


class Method(NamedTuple):
    """What a fit is of, and the tables that it takes."""

    title: str
    tables: tuple[str, ...]


METHODS = {
    "fit_hospital": Method("A hospital, from its ward stays", ("visits",)),
    "fit_stays": Method("Lengths of stay", ("stays",)),
    "fit_claims": Method("Hidden states behind claims", ("events", "people")),
    "fit_joint": Method("A marker and survival", ("measurements", "people")),
    "fit_mortality": Method("Who will die, from their claims", ("events", "people")),
}
