"""Saving a model: in one file if protobuf allows, or else with its weights in a second."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO, NamedTuple

from flowgraph.formats.files import replacing
from flowgraph.ir.arrays import Array
from flowgraph.ir.dtypes import STRING, code_of
from flowgraph.ir.errors import FileError
from flowgraph.ops import protos
from flowgraph.ops.onnx_api import ModelProto, TensorProto

# Protobuf's limit, less some room for the names and shapes of the weights.
MOST_BYTES = 2**31 - 2**26
# A runtime can map a tensor into memory if it starts on a page.
_ALIGNMENT = 4096


class Model(NamedTuple):
    proto: ModelProto
    # The initializers of the main graph that are not in `proto` yet.
    weights: dict[str, Array]


def store(model: Model, path: Path) -> None:
    proto, weights = model
    is_large = proto.ByteSize() + sum(array.nbytes for array in weights.values()) > MOST_BYTES
    apart = {name: array for name, array in weights.items() if is_large and array.dtype != STRING and array.size}
    proto.graph.initializer.extend(protos.tensor_to_proto(weights[name], name) for name in weights if name not in apart)
    if proto.ByteSize() > MOST_BYTES:
        raise FileError("even without its weights the model takes 2 GB, which is protobuf's limit. Save it as .flow.")
    with replacing(path) as stream:
        if not apart:
            stream.write(proto.SerializeToString())
            return
        location = f"{path.name}.data"
        with replacing(path.with_name(location)) as data:
            proto.graph.initializer.extend(_external(name, array, data, location) for name, array in apart.items())
            # Both files are complete before either takes the place of an old one.
            stream.write(proto.SerializeToString())
            stream.flush()


def _external(name: str, array: Array, data: BinaryIO, location: str) -> TensorProto:
    data.write(bytes(-data.tell() % _ALIGNMENT))
    tensor = TensorProto(name=name, dims=array.shape, data_type=code_of(array.dtype))
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", data.tell()), ("length", data.write(protos.raw_data(array)))):
        tensor.external_data.add(key=key, value=str(value))
    return tensor
