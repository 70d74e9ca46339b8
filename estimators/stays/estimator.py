"""`fit_stays`: from a table of stays to the model that suits them best."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from estimators.core.formulas import Covariates, Design, complete_rows, formula_columns
from estimators.core.optimiser import Optimum
from estimators.core.stay_records import Recorded, StayRecords
from estimators.core.tables import Table, TableError
from estimators.evaluation.life_table import LifeTable
from estimators.evaluation.stay_agreement import StayAgreement, warnings_against
from estimators.phase_type.estimator import NOT_UNIQUE, fit_phase_type
from estimators.phase_type.layout import PhaseTypeLayout
from estimators.stays.calibration import is_rejected, onto_observed, reproduces, rescaling
from estimators.stays.candidates import StayCandidate
from estimators.stays.choice import FamilyChoice
from estimators.stays.options import EVERY_FAMILY, StayFamily, StayOptions
from estimators.stays.ratios import effect_ratios
from sim.core.clock import Clock
from sim.core.streams import RngLike
from sim.models.population import Population
from sim.models.stays.model import StayModel

# Assumed: the finished stays that any model needs, and the further ones for each term of the formula.
FEWEST_STAYS = 10
STAYS_PER_TERM = 2
TRIED_FOR_CONVERGENCE = 4

BEFORE_CALIBRATION = "The log-likelihood, the parameters and the ratios of stays are those before that step."
RESCALED = "Every stay is multiplied by {factor:.3f}, so that the model has the data's mean. "
MAPPED = "The model's stays are mapped onto the observed ones, so that it has the data's mean and spread. "
NO_FAMILY_FOLLOWS = "No family of laws follows these stays closely. "


class NoStayModel(TableError):
    """The stays are too few, or too alike, for any model. `summarise_stays` still gives their figures."""


def fit_stays(
    stays: pd.DataFrame,
    covariates: Covariates = "1",
    *,
    families: StayFamily | Sequence[StayFamily] | None = None,
    recorded: Recorded | None = None,
    max_phases: int = 6,
    clock: Clock | None = None,
    rng: RngLike = None,
) -> Fit[StayModel]:
    """Fit stays by maximum likelihood in each family of laws, and keep the model with the lowest BIC.

    Where it has a choice and no family reproduces the data, the model is calibrated so that it does.
    `tables["families"]` has the candidates, and `tables["effects"]` the ratios of stays and odds ratios.

    Args:
        stays: `los`; optionally `destination` (empty: still in hospital; absent: one exit); `entry`, the time
            already spent when the extract began, or `max_los`, the longest stay that an extract of finished
            stays could have shown for that row; and any covariates.
        covariates: A formula for the logarithms of the stay and of each exit's odds.
        families: One or more of coxian, erlang_mixture, lognormal, gamma and log_logistic; by default all.
        recorded: `nights` for whole numbers and `exact` otherwise, unless given; or `days_started`.
        max_phases: The largest Coxian that is tried.
        clock: The unit of `los`, for the model to keep.
        rng: Taken as by every estimator, and not needed: the search is the same for every seed.
    """
    options = StayOptions.parse({"families": families, "recorded": recorded, "max_phases": max_phases})
    tried = set(options.families or EVERY_FAMILY)
    columns = formula_columns(covariates)
    everyone = Table("stays", stays)
    table = everyone.where(complete_rows(everyone, columns))
    records = StayRecords.read(table, options.recorded)
    _require_enough(records, terms=0)
    design = Design.from_formula(covariates, table)
    _require_enough(records, len(design.terms))

    choice = FamilyChoice(records, design, tried, options.max_phases)
    ranked = choice.ranked()
    chosen, optimum = _first_to_converge(choice, ranked)
    population = Population.describe(table.frame[columns], design.levels) if columns else None
    extras = {"population": population, "levels": design.levels}
    left_out = {f"stays with no value of {' or '.join(columns)}": len(everyone) - len(table)}
    fit = _fit_at(chosen, optimum, records, extras=extras, left_out=left_out)
    effects = effect_ratios(fit)
    if chosen.is_rich:
        effects = _with_overall_ratios(effects, choice, ranked)
    fit = replace(
        fit,
        notes=(*records.notes(), *_notes(choice, chosen)),
        tables={"families": choice.table(chosen), "effects": effects},
    )
    agreement = StayAgreement.of(fit.model, LifeTable(records))
    if len(tried) > 1 and not reproduces(agreement):
        fit, agreement = _calibrated(fit, agreement)
    return fit.with_warnings(*warnings_against(fit.model, agreement)).with_clock(clock)


def fit_as_asked(
    stays: pd.DataFrame, options: StayOptions, clock: Clock | None = None, rng: RngLike = 0
) -> Fit[Any]:
    """`fit_phase_type` if the options call for it, and otherwise `fit_stays`."""
    if options.is_phase_type:
        return fit_phase_type(stays, **options.phase_type_keywords(), clock=clock, rng=rng)
    return fit_stays(
        stays,
        options.covariates,
        families=options.families,
        recorded=options.recorded,
        max_phases=options.max_phases,
        clock=clock,
    )


def _require_enough(records: StayRecords, terms: int) -> None:
    ended = int(records.exit_counts.sum())
    needed = FEWEST_STAYS + STAYS_PER_TERM * terms
    if ended < needed:
        model = "a model with these covariates" if terms else "a model"
        problem = f"too few stays have ended for {model}, which needs {needed}."
        raise NoStayModel("stays", problem, "Use more stays.")
    if np.ptp(records.los[records.ended]) == 0:
        problem = "every finished stay has the same length, so there is no spread for a model to describe."
        raise NoStayModel("stays", problem, "In a ward, give that length as a fixed stay.")


def _first_to_converge(choice: FamilyChoice, ranked: list[StayCandidate]) -> tuple[StayCandidate, Optimum]:
    """The best candidate whose maximum is confirmed; failing that, the best."""
    reached = []
    for candidate in ranked:
        optimum = choice.maximum(candidate)
        if optimum is not None:
            if optimum.converged:
                return candidate, optimum
            reached.append((candidate, optimum))
        if len(reached) == TRIED_FOR_CONVERGENCE:
            break
    if not reached:
        raise NoStayModel(
            "stays", "no model of these families allows these stays.", "Try the other families."
        )
    return reached[0]


def _fit_at(candidate: StayCandidate, optimum: Optimum, records: StayRecords, **details: Any) -> Fit[Any]:
    return Fit[Any].at(
        *candidate.layout.finished(optimum),
        **details,
        title=f"Stays: {candidate.describe()}",
        nobs=len(records),
        df_model=candidate.parameters,
    )


def _with_overall_ratios(
    effects: pd.DataFrame, choice: FamilyChoice, ranked: list[StayCandidate]
) -> pd.DataFrame:
    """Richer effects, after the ratios that they lack from the best single family with plain ones."""
    plain = [candidate for candidate in ranked if not candidate.is_rich]
    if not plain:
        return effects
    plain.sort(key=lambda candidate: candidate.family in ("coxian", "erlang_mixture"))
    overall = effect_ratios(_fit_at(*_first_to_converge(choice, plain), choice.records))
    lacking = overall[~overall["of"].isin(effects["of"])]
    return pd.concat([lacking, effects], ignore_index=True)


def _notes(choice: FamilyChoice, chosen: StayCandidate) -> list[str]:
    notes = []
    if len(choice.candidates) > 1:
        notes.append(
            f"BIC chose this from {len(choice.candidates)} models. Intervals do not allow for that choice."
        )
    notes += choice.notes
    if isinstance(chosen.layout, PhaseTypeLayout) and len(chosen.layout.phases) > 1:
        notes.append(NOT_UNIQUE)
    return notes


def _calibrated(fit: Fit[StayModel], agreement: StayAgreement) -> tuple[Fit[StayModel], StayAgreement]:
    """The fit with the gentlest calibration that reproduces the data, and how it then agrees with them."""
    rejected = is_rejected(agreement)
    model = fit.model.replace(calibration=rescaling(agreement))
    remark = RESCALED.format(factor=1 / agreement.mean_ratio())
    calibrated = StayAgreement.of(model, agreement.life)
    if not reproduces(calibrated):
        model = fit.model.replace(calibration=onto_observed(agreement))
        remark = MAPPED
        calibrated = StayAgreement.of(model, agreement.life)
    fit = replace(fit, model=model)
    if rejected:
        return fit.with_warnings(NO_FAMILY_FOLLOWS + remark + BEFORE_CALIBRATION), calibrated
    return replace(fit, notes=(*fit.notes, remark + BEFORE_CALIBRATION)), calibrated
