"""What we use of the onnx package. Import it from here, since that leaves ml_dtypes for the graphs that need it.

onnx imports ml_dtypes for one table and a few conversions. That takes 0.4 s, several times all the rest of a first run.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

__all__ = [
    "AttributeProto", "FunctionProto", "GraphProto", "ModelProto", "NodeProto", "OperatorSetIdProto",
    "SparseTensorProto", "TensorProto", "TensorShapeProto", "TypeProto", "ValueInfoProto",
    "checker", "defs", "helper", "numpy_helper", "shape_inference",
]  # fmt: skip


class _Deferred(ModuleType):
    """Stands for a module, which is imported once something of it is used."""

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> Any:
        # The import system asks every module whether it is a package.
        if name == "__path__":
            raise AttributeError(name)
        self.withdraw()
        return getattr(import_module(self.__name__), name)


def _import_onnx() -> None:
    """Only onnx gets the stand-ins, so whoever imports ml_dtypes later has the real one."""
    stand_ins = _Deferred("ml_dtypes"), _Deferred("onnx._mapping")
    for each in stand_ins:
        sys.modules.setdefault(each.__name__, each)
    try:
        vars(import_module("onnx")).setdefault("_mapping", stand_ins[1])
    finally:
        for each in stand_ins:
            each.withdraw()


_import_onnx()

from onnx import (  # noqa: E402, TID251
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
    TensorShapeProto,
    TypeProto,
    ValueInfoProto,
    checker,
    defs,
    helper,
    numpy_helper,
    shape_inference,
)
