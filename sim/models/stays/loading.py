"""A model of a stay of either kind, from a file or from a scenario's keys."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from sim.core.toml_files import read_toml
from sim.models.stays.model import StayModel
from sim.models.stays.parametric import ParametricStay
from sim.models.stays.phase_type import PhaseType


def _class_of(data: Any) -> type[PhaseType | ParametricStay]:
    is_parametric = isinstance(data, dict) and ("family" in data or data.get("kind") == "parametric_stay")
    return ParametricStay if is_parametric else PhaseType


def load_stay(path: str | Path) -> PhaseType | ParametricStay:
    """The model in a file that `truthbed fit stays` or `save` wrote, whatever its family."""
    is_toml = Path(path).suffix.lower() == ".toml"
    return _class_of(read_toml(Path(path)) if is_toml else None).load(path)


def as_stay_model(data: Any) -> StayModel:
    """A model from itself, its keys, or `{ file = "model.toml" }`."""
    if isinstance(data, StayModel):
        return data
    if isinstance(data, dict) and list(data) == ["file"]:
        return load_stay(data["file"])
    return _class_of(data).parse(data)


AnyStayModel = Annotated[PhaseType | ParametricStay, BeforeValidator(as_stay_model)]
