"""`convert --verify`: the source on flowgraph against the converted file on onnxruntime."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from attrs import frozen

from flowgraph.exec.session import Session
from flowgraph.exec.values import feed_token, results
from flowgraph.exec.variables import VariableStore
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import kind_of
from flowgraph.ir.errors import Error, FeedError, RunError, count
from flowgraph.ir.graph import Graph, Value
from flowgraph.ir.types import TensorType
from flowgraph.ops.variables import assigned
from flowgraph.viz.text import brief

_RANDOM_RUNS = 3
# Integers are often lengths, indices or divisors. These stay below every size that is made up, and above 0.
_MADE_UP_SIZE, _MADE_UP_INTEGERS = 3, (1, 2)
_LEAST_TOLERANCE_OF_HALF_FLOATS = 1e-2


class Mismatch(Exception):
    """Says how two results differ."""


@frozen
class Verifier:
    graph: Graph
    outputs: Sequence[str]
    feeds: Mapping[str, Any]
    fixed: Mapping[str, Any]
    tolerance: float
    timeout: float

    def verify(self, converted: Path) -> str:
        """A report of the largest difference. It raises an `Error` if that is too large."""
        source, target = Session(self.graph), _Onnxruntime(converted, self.timeout)
        variables = assigned(self.graph.nodes)
        inputs = {
            self.graph.value(name): name for name in (*target.required, *target.optional) if name not in variables
        }
        given = {self.graph.value(name): data for name, data in self.feeds.items()}
        if strays := [value for value in given if value not in inputs]:
            raise FeedError(f"{strays[0].name!r} is fed, but is not an input of the converted model. Leave it out.")
        given = {value: results([feed_token(value, data)])[0] for value, data in given.items()}
        missing = [value for value in map(self.graph.value, target.required) if value not in given]
        random, runs = np.random.default_rng(0), _RANDOM_RUNS if missing else 1
        largest, unrepeatable = dict.fromkeys(self.outputs, 0.0), set[str]()
        for _ in range(runs):
            feeds = given | {value: _made_up(value, random) for value in missing}
            expected, again = (self._run_source(source, feeds, missing) for _ in range(2))
            actual = target.run(self.outputs, {inputs[value]: data for value, data in feeds.items()})
            for name, ours, repeated, theirs in zip(self.outputs, expected, again, actual):
                if not self._agree(ours, repeated):
                    unrepeatable.add(name)
                    continue
                try:
                    largest[name] = max(largest[name], difference(ours, theirs, self.tolerance))
                except Mismatch as mismatch:
                    raise Error(f"The converted model gives another {name!r}: {mismatch}.") from None
        compared = [name for name in self.outputs if name not in unrepeatable]
        if not compared:
            raise Error("Every output changes from run to run, so none can be verified. Convert without --verify.")
        worst = max(compared, key=largest.__getitem__)
        feeds_used = (
            f"random feeds for {', '.join(repr(value.name) for value in missing)}" if missing else "given feeds"
        )
        lines = [f"Verified in onnxruntime, in {count(runs, 'run')} on {feeds_used}."]
        lines += [f"The largest difference is {largest[worst]:.3g}{f', in {worst!r}' * (largest[worst] > 0)}."]
        lines += [f"{name!r} changes from run to run, and was not compared." for name in sorted(unrepeatable)]
        return "\n".join(lines)

    def _run_source(self, session: Session, feeds: Mapping[Value, Any], made_up: Sequence[Value]) -> list[Any]:
        """Every run starts from the variables' initial values, as those of the converted model do."""
        session.variables = VariableStore(self.graph)
        try:
            return list(session.run(list(self.outputs), {**self.fixed, **feeds}, timeout=self.timeout))
        except RunError as error:
            if not made_up:
                raise
            names = ", ".join(repr(value.name) for value in made_up)
            raise Error(f"The source does not run on random feeds; give real ones for {names}. {error}") from None

    def _agree(self, first: Any, second: Any) -> bool:
        try:
            difference(first, second, self.tolerance)
        except Mismatch:
            return False
        return True


def difference(expected: Any, actual: Any, tolerance: float) -> float:
    """The largest absolute difference. It raises a `Mismatch` if any element is further off than it may be."""
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        return _tensor_difference(expected, actual, tolerance)
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        return difference(np.array([*expected.values()]), np.array([actual[key] for key in expected]), tolerance)
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return max((difference(ours, theirs, tolerance) for ours, theirs in zip(expected, actual)), default=0.0)
    if expected is None and actual is None:
        return 0.0
    raise Mismatch(f"it is {brief(actual)} instead of {brief(expected)}")


def _tensor_difference(expected: Array, actual: Array, tolerance: float) -> float:
    wanted, found = (TensorType(each.dtype, each.shape) for each in (expected, actual))
    if str(wanted) != str(found):
        raise Mismatch(f"it is {found} instead of {wanted}")
    if kind_of(expected.dtype) in ("float", "complex"):
        tolerance = max(tolerance, _LEAST_TOLERANCE_OF_HALF_FLOATS) if expected.itemsize < 4 else tolerance
        ours, theirs = (each.astype(np.result_type(each, np.float64)) for each in (expected, actual))
        with np.errstate(all="ignore"):
            wrong = ~np.isclose(theirs, ours, tolerance, tolerance / 10, equal_nan=True)
            gaps = np.nan_to_num(abs(theirs - ours), nan=0.0)
    else:
        wrong, gaps = expected != actual, np.zeros(expected.shape)
    if np.any(wrong):
        worst = tuple(map(int, np.unravel_index(np.argmax(np.where(wrong, gaps, -1.0)), expected.shape)))
        raise Mismatch(
            f"it differs in {np.count_nonzero(wrong):,} of {count(expected.size, 'element')}; "
            f"at {list(worst)} it is {actual[worst]!s} instead of {expected[worst]!s}"
        )
    return float(np.max(gaps, initial=0.0))


def _made_up(value: Value, random: np.random.Generator) -> Array:
    if not isinstance(type_ := value.type, TensorType):
        raise FeedError(f"No random feed can be made for {value.name!r}, which is {type_}. Give a real one.")
    shape = [size if isinstance(size, int) else _MADE_UP_SIZE for size in type_.shape or ()]
    choices: Any = {"bool": (False, True), "int": _MADE_UP_INTEGERS, "string": ("a", "b")}.get(kind_of(type_.dtype))
    return np.asarray(random.choice(choices, shape) if choices else random.uniform(-1, 1, shape)).astype(type_.dtype)


class _Onnxruntime:
    """A model in onnxruntime. Its errors share no base class but `Exception`."""

    def __init__(self, file: Path, timeout: float) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise Error("--verify needs onnxruntime. Install it with `pip install onnxruntime`.") from None
        onnxruntime.set_default_logger_severity(4)
        try:
            self.session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise Error(f"onnxruntime cannot load the converted model: {error}") from None
        self.timeout, self.options = timeout, onnxruntime.RunOptions()
        self.required: list[str] = [each.name for each in self.session.get_inputs()]
        self.optional: list[str] = [each.name for each in self.session.get_overridable_initializers()]

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Any]) -> list[Any]:
        timer = threading.Timer(min(self.timeout, threading.TIMEOUT_MAX), setattr, (self.options, "terminate", True))
        timer.start()
        try:
            return list(self.session.run(list(outputs), feeds, self.options))
        except Exception as error:
            reason = f"it did not end within {self.timeout} s." if self.options.terminate else error
            raise Error(f"onnxruntime cannot run the converted model: {reason}") from None
        finally:
            timer.cancel()
