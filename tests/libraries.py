"""Compiled libraries, as a program sees them."""

import ctypes
import itertools
import shutil
import subprocess

import numpy as np
import pytest

import flowgraph as fg
from flowgraph.capi.table import DTYPES, Code

NAMES = {code: name for name, code in DTYPES.items()}
_numbers = itertools.count()


class CArray(ctypes.Structure):
    _fields_ = (
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.c_void_p),
    )

    @staticmethod
    def of(x):
        x = np.require(x, requirements="C")
        made = CArray(DTYPES[x.dtype.name], x.ndim, (ctypes.c_int64 * x.ndim)(*x.shape), x.ctypes.data)
        made.owner = x
        return made

    def copy(self):
        result = np.empty(self.shape[: self.rank], NAMES[self.dtype])
        ctypes.memmove(result.ctypes.data, self.data, result.nbytes)
        return result


class Failed(Exception):
    def __init__(self, code, message):
        super().__init__(f"{Code(code).name}: {message}")


class Loaded:
    """A session of a library that is compiled for the occasion."""

    def __init__(self, graph, folder, *ports, **options):
        self.path = folder / str(next(_numbers)) / "libmodel.so"
        fg.compile(graph, self.path, *ports, **options)
        self.library = ctypes.CDLL(str(self.path))
        self.library.model_new.restype, self.library.model_error.restype = ctypes.c_void_p, ctypes.c_char_p
        self.session = ctypes.c_void_p(self.library.model_new())

    def call(self, stem, *arguments):
        return getattr(self.library, f"model_{stem}")(self.session, *arguments)

    def raw(self, *arrays):
        outputs = (CArray * self.library.model_output_count())()
        if code := self.call("run", (CArray * len(arrays))(*arrays), outputs):
            raise Failed(code, self.call("error").decode())
        return outputs

    def __call__(self, *inputs):
        return [each.copy() for each in self.raw(*map(CArray.of, inputs))]


def execute(*command, **options):
    """What a program prints. It must succeed."""
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, (done.stdout[-2000:] + done.stderr).decode(errors="replace")
    return done.stdout


def assert_alike(got, wanted, tolerance=1e-4):
    for mine, theirs in zip(got, wanted, strict=True):
        allowed = tolerance * (mine.dtype.kind == "f")
        np.testing.assert_allclose(mine, np.asarray(theirs), allowed, allowed, strict=True)
