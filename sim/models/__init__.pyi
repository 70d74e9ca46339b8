from .cohort import CohortModel as CohortModel
from .errors import InputError as InputError
from .joint import JointModel as JointModel
from .model import Model as Model
from .model import Rate as Rate
from .phase_type import PhaseType as PhaseType
from .population import Population as Population
from .stay_law import StayLaw as StayLaw
