"""Which kind of saved model a fit's folder holds."""

from pathlib import Path
from typing import TYPE_CHECKING

from estimators.mortality.result import MortalityFit
from estimators.mortality.saving import FILE_NAME
from scenarios.predicting.from_predictor import FromPredictor
from sim.core.errors import InputError
from sim.core.toml_files import read_toml

if TYPE_CHECKING:
    from scenarios.predicting.from_models import FromClaimsModel, FromJointModel

FITS = "Name the folder that `truthbed fit mortality`, `fit joint` or `fit claims` wrote."


def model_file(path: Path) -> Path:
    """The predictor or the model in a fit's folder; or `path` itself, if it is a file."""
    for file in (path, path / FILE_NAME, path / "model.toml"):
        if file.is_file():
            return file
    raise InputError(f"there is no {FILE_NAME} or model.toml here.", FITS, file=str(path))


def open_saved(path: Path) -> "FromPredictor | FromClaimsModel | FromJointModel":
    """What scores new people with the predictor or model at `path`."""
    file = model_file(path)
    if file.suffix.lower() == ".json":
        return FromPredictor(MortalityFit.load(file))
    if file.suffix.lower() != ".toml":
        raise InputError(
            "it is not a saved model.", f"{FITS} It comes before the files of data.", file=str(file)
        )
    # Here, so that a predictor does not wait for the other estimators to be imported.
    from scenarios.predicting.from_models import FromClaimsModel, FromJointModel
    from sim.models.claims.cohort import CohortModel
    from sim.models.joint.model import JointModel

    kind = read_toml(file).get("kind")
    if kind == "joint":
        return FromJointModel(JointModel.load(file))
    if kind != "cohort":
        raise InputError("this kind of model predicts no risk.", FITS, file=str(file))
    model = CohortModel.load(file)
    if not any(rate.base for rate in model.death.values()):
        remedy = "Fit it again with a file of people that has their deaths."
        raise InputError("this model has no rates of death.", remedy, file=str(file))
    return FromClaimsModel(model)
