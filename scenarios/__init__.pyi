from .catalogue import presets as presets
from .checks import Check as Check
from .loading import load as load
from .outcome import Outcome as Outcome
from .running import run as run
from .running import simulate as simulate
