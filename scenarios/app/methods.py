"""The `fit` commands that the app offers, and `predict`, which takes files as they do."""

from typing import NamedTuple


class FitCommand(NamedTuple):
    """What a fit is of, and the tables that it takes."""

    title: str
    tables: tuple[str, ...]
    predicts: bool = False
    """Whether `predict` can score other people with what it saves."""


PREDICT = "predict"
METHODS = {
    "fit_hospital": FitCommand("A hospital, from its ward stays", ("visits",)),
    "fit_stays": FitCommand("Lengths of stay", ("stays",)),
    "fit_claims": FitCommand("Hidden states behind claims", ("events", "people"), True),
    "fit_joint": FitCommand("A marker and survival", ("measurements", "people"), True),
    "fit_mortality": FitCommand("Who will die, from their claims", ("events", "people"), True),
    PREDICT: FitCommand("Risks of new people", ()),
}
