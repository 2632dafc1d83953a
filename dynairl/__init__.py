"""Infer what an animal wants and believes from what it does.

The names in `__init__.pyi` are imported on first use, so that importing dynairl loads nothing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # pyright: ignore[reportUnsupportedDunderAll]
