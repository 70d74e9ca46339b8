from .errors import InputError as InputError
from .model import Model as Model
from .model import Rate as Rate
from .population import Population as Population
