from .fit import Fit as Fit
from .phase_type.fitting import fit_phase_type as fit_phase_type
from .mortality.fit import claims_features as claims_features
from .mortality.fit import compare_mortality as compare_mortality
from .mortality.fit import fit_mortality as fit_mortality
from .mortality.predictor import MortalityFit as MortalityFit
from .phase_type.incidence import aalen_johansen as aalen_johansen
