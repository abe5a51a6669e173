"""A tensor list as the value of a Const: a variant, which holds the set elements and says where the others are."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flowgraph.formats.tensorflow.checkpoints.tables import Damaged, read_varint, varint
from flowgraph.formats.tensorflow.messages import TensorShapeProto, parsed
from flowgraph.ir.arrays import Array
from flowgraph.ir.errors import BuildError, FileError

_LIST = "tensorflow::TensorList"
_NO_MAXIMUM = 2**64 - 1


class ListConstant(NamedTuple):
    """The type of the elements is the number of a DataType, and their shape a message. One that is unset is None."""

    dtype: int
    shape: Any
    items: Sequence[Any]

    @classmethod
    def read(cls, proto: Any, decode: Callable[[Any], Array]) -> ListConstant:
        if [each.type_name for each in proto.variant_val] != [_LIST] or proto.tensor_shape.dim:
            raise BuildError("a constant variant must be one tensor list")
        stream, tensors = io.BytesIO(proto.variant_val[0].metadata), proto.variant_val[0].tensors
        try:
            unset = {read_varint(stream) for _ in range(read_varint(stream))}
            dtype, _maximum = read_varint(stream), read_varint(stream)
            shape = parsed(TensorShapeProto, stream.read(), text=False)
        except (Damaged, FileError):
            raise BuildError("the description of its list is damaged") from None
        given = map(decode, tensors)
        return cls(
            dtype, shape, [None if at in unset else next(given, None) for at in range(len(unset) + len(tensors))]
        )

    def variant(self, encode: Callable[[Any], Any]) -> dict[str, Any]:
        """The fields of its entry in a TensorProto's `variant_val`."""
        unset = [at for at, item in enumerate(self.items) if item is None]
        numbers = b"".join(map(varint, [len(unset), *unset, self.dtype, _NO_MAXIMUM]))
        tensors = [encode(item) for item in self.items if item is not None]
        return {"type_name": _LIST, "metadata": numbers + self.shape.SerializeToString(), "tensors": tensors}
