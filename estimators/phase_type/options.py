"""What a user can ask of a phase-type fit."""

from typing import Self

from pydantic import Field, model_validator

from estimators.core.formulas import formula_columns
from estimators.core.stay_records import Recorded
from estimators.phase_type.structure import MAX_PHASES, RateEffects, Structure
from sim.core.errors import InputError
from sim.core.spec import Spec


class PhaseTypeOptions(Spec):
    """The keywords of `fit_phase_type`."""

    phases: int | None = Field(None, ge=1, le=MAX_PHASES)
    """Fit a Coxian of this many phases."""
    covariates: str = "1"
    """A formula for what stays depend on, such as `age + sex`."""
    effects: RateEffects = "exit"
    """In a Coxian, a covariate has an effect for each `exit`, one `shared` by all rates, or one a `rate`."""
    structure: Structure | None = None
    """Fit these phases, routes and entries."""
    recorded: Recorded | None = None
    """How stays were written down: `exact`, `nights` (the default for whole numbers) or `days_started`."""
    max_phases: int = Field(6, ge=1, le=MAX_PHASES)
    """The largest Coxian that is tried when the size is chosen from the data."""
    starts: int | None = Field(None, ge=1, le=10_000)
    """How many random starts a phase-type fit takes; by default three for each phase and way to enter."""

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        if self.structure and (self.phases or formula_columns(self.covariates)):
            raise InputError("a `structure` has its own phases and covariates.", "Leave those two out.")
        self.columns()
        return self

    def columns(self) -> list[str]:
        """The covariates that the fit reads."""
        return self.structure.columns() if self.structure else formula_columns(self.covariates)
