"""numpy's functions on tensors. Importing a module of this folder puts its functions into the table."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
