from .assessment import Assessment as Assessment
from .assessment import assess as assess
from .assessment import choose_warm_up as choose_warm_up
from .estimates import Averager as Averager
