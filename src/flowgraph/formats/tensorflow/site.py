"""What a translation has to work with: ways to emit ops, and what is known of its operands before a run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import define, field

from flowgraph.builder import GraphBuilder
from flowgraph.builder.promotion import astype
from flowgraph.formats.tensorflow.attributes import VARIANT, dtype_of
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import INT64, DType, kind_of, name_of
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.types import ListType
from flowgraph.ops import registry
from flowgraph.ops.common import limits

if TYPE_CHECKING:
    from flowgraph.formats.tensorflow.bodies import Record
    from flowgraph.formats.tensorflow.importer import Importer, Invocation

# Slice's ends that lie beyond either end of any axis.
LOWEST, HIGHEST = -(2**63), 2**63 - 1


@define(eq=False)
class Site:
    """One use of a TensorFlow op. A translation that cannot be exact raises a BuildError, and the op cannot run."""

    importer: Importer
    scope: Invocation
    record: Record
    # With the prefix of the calls that it is in.
    name: str
    # What the results must wait for: the control inputs, and nodes that the translation adds.
    controls: list[Node]
    # Inputs that the results need not wait for, though they do not read them.
    ignored: set[Value] = field(factory=set)
    # What control edges from the op come from, if its first output can be dead while the op is live.
    control_source: Node | None = None
    # The operands that became attributes.
    fixed: dict[Value, Array] = field(factory=dict)
    # The attrs that the translation has asked for.
    consulted: set[str] = field(factory=set)

    @property
    def b(self) -> GraphBuilder:
        return self.importer.builder

    def attr(self, name: str, default: Any = None) -> Any:
        record = self.record
        self.consulted.add(name)
        if name not in record.decoded and name in record.attr:
            record.decoded[name] = self.importer.library.decoder.decode(record.attr[name])
        return record.decoded.get(name, default)

    def is_list(self, x: Value) -> bool:
        """Whether an operand of the type `T` is a list. One that was boxed has no type to tell."""
        return isinstance(x.type, ListType) or self.attr("T") == VARIANT

    def op(self, name: str, /, *inputs: Any, **attributes: Any) -> Any:
        """Emits an op. Integers and bools that its schema refuses go through it as a wider type."""
        op = registry.resolve(name)
        first = inputs[0].dtype if inputs and isinstance(inputs[0], Value) else None
        variable = op.schema.inputs[0].variable if inputs else ""
        allowed = op.schema.constraints.get(variable)
        if first is None or allowed is None or name_of(first) in allowed or kind_of(first) not in ("int", "bool"):
            return self.b.op(op, *inputs, **attributes)
        if "int64" not in allowed or first == np.uint64:
            raise BuildError(f"it is not supported for {name_of(first)}")
        wide = [self.int64(x) if op.schema.input(i).variable == variable else x for i, x in enumerate(inputs)]
        result = self.b.op(op, *wide, **attributes)
        return self.cast(result, first) if op.schema.outputs[0].variable == variable else result

    def provided(self, x: Value, condition: Any, *message: Any) -> Any:
        """`x`, in a run that fails unless the condition holds."""
        return self.b.identity(x, control=[self.op("flowgraph.Assert", condition, *message)])

    def cast(self, x: Any, dtype: Any) -> Any:
        """`dtype` may also be the name from a type attr."""
        return astype(self.b, x, dtype_of(dtype) if isinstance(dtype, str) else dtype)

    def int64(self, x: Any) -> Any:
        return self.cast(x, INT64)

    def dtype(self, x: Value) -> DType:
        if x.dtype is None:
            raise BuildError(f"it needs a tensor of a known dtype, but {x.name!r} is {x.type}")
        return x.dtype

    def like(self, number: Any, x: Value) -> Value:
        """A literal with the dtype of `x`."""
        return self.b.literal(np.array(number).astype(self.dtype(x)))

    def at_least_lowest(self, x: Value) -> Any:
        """`x` as a search for the maximum sees it, which starts from the lowest finite number and skips NaN."""
        if kind_of(self.dtype(x)) != "float":
            return x
        lowest = self.like(limits(self.dtype(x)).min, x)
        return self.op("Where", x > lowest, x, lowest)

    def full(self, shape: Any, number: Any, dtype: DType) -> Any:
        return self.op("Expand", self.b.literal(np.array(number).astype(dtype)), self.int64(shape))

    def zeros(self, shape: Any, dtype: DType) -> Any:
        """Empty strings are the zeros of their dtype."""
        return self.full(shape, "" if dtype.hasobject else 0, dtype)

    def sizes(self, x: Value, start: int = 0, end: int | None = None) -> Any:
        """A part of the shape, at run time."""
        return self.op("Shape", x, start=start, end=end)

    def size(self, x: Value, axis: int) -> Any:
        """The length of one axis, at run time."""
        return self.op("Gather", self.op("Shape", x), axis)

    def vector(self, *parts: Any) -> Any:
        """Scalars and vectors joined as one vector of int64, such as a shape."""
        flat = [self.flat(self.int64(x)) if isinstance(x, Value) else np.array(x, INT64).ravel() for x in parts]
        return self.op("Concat", *flat, axis=0) if len(flat) > 1 else flat[0]

    def flat(self, x: Value) -> Any:
        return x if self.rank(x) == 1 else self.op("Reshape", x, [-1])

    def reshape(self, x: Value, *parts: Any) -> Any:
        return self.op("Reshape", x, self.vector(*parts), allowzero=1)

    def count_to(self, limit: Value) -> Any:
        return self.op("Range", self.like(0, limit), limit, self.like(1, limit))

    def aligned_left(self, x: Value, other: Value) -> Any:
        """`x` with axes of length 1 appended, up to the rank of `other`."""
        ours, theirs = self.rank(x), self.rank(other)
        if ours == 0 or (ours is not None and ours == theirs):
            return x
        if ours is not None and theirs is not None and ours < theirs:
            return self.op("Unsqueeze", x, list(range(ours, theirs)))
        shape = self.sizes(x)
        return self.reshape(x, shape, self.full(self.sizes(self.sizes(other)) - self.sizes(shape), 1, INT64))

    def constant(self, x: Value, what: str) -> Any:
        """The Python value of an operand that has to become an attribute."""
        if x.constant is None:
            raise BuildError(f"its {what} must be constant, but {x.name!r} is computed at run time")
        self.fixed[x] = x.constant
        return x.constant.tolist()

    def known(self, x: Value) -> Any:
        """The Python value of a small operand if it is constant, else None."""
        found = self._assume(lambda: None if x.constant is None or x.constant.size > 64 else x.constant.tolist())
        return None if found is None else self.constant(x, "operand")

    def rank(self, x: Value) -> Any:
        """The rank if it is known, else None."""
        return self._assume(lambda: x.ndim)

    def known_size(self, x: Value, axis: int) -> Any:
        """The length of one axis if it is known, else None."""

        def size() -> int | None:
            shape = x.static_shape or ()
            found = shape[axis] if -len(shape) <= axis < len(shape) else None
            return found if isinstance(found, int) else None

        return self._assume(size)

    def needed_size(self, x: Value, axis: int, what: str) -> int:
        size: int | None = self.known_size(x, axis)
        if size is None:
            raise BuildError(f"{what} must be known before the run, but {x.name!r} is {x.type}")
        return size

    def _assume(self, fact: Callable[[], Any]) -> Any:
        """What holds now may not once all loops are closed, and then the importer starts again without it."""
        if self.importer.distrusts(self.name) or (found := fact()) is None:
            return None
        self.importer.assumptions.append((self.name, fact, found))
        return found


def each_of(values: Value | Sequence[Value]) -> list[Value]:
    """The outputs of a variadic op, of which the builder gives a single one bare."""
    return [values] if isinstance(values, Value) else list(values)
