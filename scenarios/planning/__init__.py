"""Capacity planning: measures of visits, warm-up, control variates, what-ifs and the search for beds."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
