"""Refitting stays that were simulated from a known model."""

from typing import Any

import pandas as pd

from estimators.core.fit import Fit
from estimators.phase_type.estimator import fit_phase_type
from estimators.phase_type.structure import Structure
from estimators.stays.estimator import fit_as_asked, fit_stays
from estimators.stays.options import StayOptions
from sim.models.stays.model import StayModel
from sim.models.stays.parametric import ParametricStay
from sim.models.stays.phase_type import PhaseType


def _asks_for_another_form(options: StayOptions) -> bool:
    return bool(options.structure or options.phases or options.families or options.columns())


def comparable_parameters(truth: StayModel, options: StayOptions) -> dict[str, float]:
    """Those that a refit can be held to: a stated structure's. A free Coxian's are not unique."""
    if _asks_for_another_form(options) or not isinstance(truth, PhaseType) or truth.calibration:
        return {}
    is_free_coxian = Structure.parse(truth).is_coxian and len(truth.phases) > 1
    return {} if is_free_coxian else truth.parameters()


def refit(stays: pd.DataFrame, truth: StayModel, options: StayOptions) -> Fit[Any]:
    """The truth's own structure or family, unless the options ask for another.

    A calibrated truth belongs to no family, so all are tried.
    """
    if isinstance(truth, PhaseType) and not truth.calibration and not options.families:
        keywords = options.phase_type_keywords()
        if not _asks_for_another_form(options):
            keywords["structure"] = truth
        return fit_phase_type(stays, **keywords)
    if _asks_for_another_form(options):
        return fit_as_asked(stays, options)
    family = truth.family if isinstance(truth, ParametricStay) and not truth.calibration else None
    return fit_stays(stays, tuple(dict.fromkeys(truth.terms())), families=family, recorded=options.recorded)
