"""WiFi sensing. The public names are listed in ``__init__.pyi`` and load on first use."""

import logging

import lazy_loader

logging.getLogger(__name__).addHandler(logging.NullHandler())  # The application configures log output.

_get_lazy_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":  # Lazy, because importlib.metadata is slow to import.
        from importlib.metadata import version

        return version(__name__)
    return _get_lazy_attribute(name)
