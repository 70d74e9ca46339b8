"""What a user can ask of a fit of stays, and which estimator that calls for."""

from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from estimators.phase_type.options import PhaseTypeOptions
from sim.core.errors import InputError
from sim.models.stays.families import FamilyName

StayFamily = Literal["coxian", FamilyName]
EVERY_FAMILY: tuple[StayFamily, ...] = get_args(StayFamily)


class StayOptions(PhaseTypeOptions):
    """Which model of a stay to fit. `phases`, `structure`, `effects` or `starts` makes it phase-type."""

    families: tuple[StayFamily, ...] | None = Field(None, min_length=1)
    """Those that BIC chooses from: by default coxian, erlang_mixture, lognormal, gamma and log_logistic."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("families"), str):
            return data | {"families": [data["families"]]}
        return data

    @model_validator(mode="after")
    def _one_estimator(self) -> Self:
        if self.is_phase_type and self.families and "coxian" not in self.families:
            remedy = "Leave out `families`, or leave out `phases`, `structure`, `effects` and `starts`."
            raise InputError("the other keys ask for a phase-type model.", remedy, key="families")
        return self

    @property
    def is_phase_type(self) -> bool:
        """Whether they ask for something that only `fit_phase_type` does."""
        return bool(self.phases or self.structure or self.starts or self.effects != "exit")

    def phase_type_keywords(self) -> dict[str, Any]:
        """Those that `fit_phase_type` takes."""
        return {name: getattr(self, name) for name in PhaseTypeOptions.model_fields}
