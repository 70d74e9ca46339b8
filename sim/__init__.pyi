from .cohort.design import CohortDesign as CohortDesign
from .cohort.design import Intervention as Intervention
from .cohort.process import Cohort as Cohort
from .cohort.process import CohortProcess as CohortProcess
from .cohort.process import simulate_cohort as simulate_cohort
from .cohort.process import state_at as state_at
from .streams import Streams as Streams
