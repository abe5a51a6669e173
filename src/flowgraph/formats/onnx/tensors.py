"""The tensors of a model: inline, sparse, or in files beside it. No size is believed before the data is seen."""

from __future__ import annotations

import math
import os
from collections import Counter
from pathlib import Path

import numpy as np

from flowgraph.ir.arrays import Array, sealed
from flowgraph.ir.errors import BuildError, FileError
from flowgraph.ops import protos
from flowgraph.ops.onnx_api import SparseTensorProto, TensorProto

MOST_SPARSE_BYTES = 2**30


class Tensors:
    """Gives sealed arrays, which the builder shares instead of copying. `model` is the model's file, if any."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        # By identity, since a function's constants are read once per call. The message is kept to hold its id.
        self._arrays: dict[int, tuple[object, Array]] = {}
        self._spans: dict[tuple[Path, int, int], bytes] = {}
        self._bytes_read = Counter[Path]()
        self._sparse_bytes = 0

    def read(self, proto: TensorProto | SparseTensorProto) -> Array:
        if id(proto) not in self._arrays:
            try:
                array = self._dense(proto) if isinstance(proto, TensorProto) else self._sparse(proto)
            except (ValueError, TypeError, IndexError, BuildError) as error:
                name = proto.name if isinstance(proto, TensorProto) else proto.values.name
                raise FileError(f"the tensor {name!r} cannot be read: {str(error).rstrip('.')}.") from None
            self._arrays[id(proto)] = proto, array
        return self._arrays[id(proto)][1]

    def _dense(self, proto: TensorProto) -> Array:
        external = proto.data_location == TensorProto.EXTERNAL
        return protos.tensor_from_proto(proto, self._external(proto) if external else None)

    def _sparse(self, proto: SparseTensorProto) -> Array:
        values, indices, shape = self._dense(proto.values), self._dense(proto.indices), tuple(proto.dims)
        self._sparse_bytes += abs(math.prod(shape)) * values.itemsize
        if self._sparse_bytes > MOST_SPARSE_BYTES:
            raise ValueError(f"with its shape {shape}, the model's sparse tensors take over 1 GiB. Store them densely")
        dense = np.full(shape, "", object) if values.dtype.hasobject else np.zeros(shape, values.dtype)
        if values.shape != indices.shape[:1] or (indices < 0).any():
            raise ValueError("it needs one index for each value, and none negative")
        dense.reshape(-1)[np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices] = values
        return sealed(dense)

    def _external(self, proto: TensorProto) -> bytes:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        file = self._data_file(location)
        size, offset = file.stat().st_size, int(entries.get("offset") or 0)
        length = int(entries.get("length") or 0) or protos.byte_count(proto)
        if not 0 <= offset <= offset + length <= size:
            raise ValueError(
                f"its data is {length} bytes from offset {offset} of {location!r}, which has only {size}. "
                "That file may be truncated or a Git LFS pointer; fetch it again"
            )
        if (file, offset, length) not in self._spans:
            self._bytes_read[file] += length
            if self._bytes_read[file] > size:
                raise ValueError(f"its data overlaps another tensor's in {location!r}. Export the model again")
            with file.open("rb") as stream:
                stream.seek(offset)
                self._spans[file, offset, length] = stream.read(length)
        return self._spans[file, offset, length]

    def _data_file(self, location: str) -> Path:
        if self._model is None:
            raise ValueError(f"its external data is in {location!r}. Load the model from its file to have that found")
        folder, file = (Path(os.path.realpath(self._model.parent / name)) for name in ("", location))
        # In the Hugging Face cache, the model and its data are both symlinks into one folder of blobs.
        beside_the_blob = (self._model.parent / location).is_symlink() and file.parent == self._model.resolve().parent
        climbs = os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir
        if climbs or not (file.is_relative_to(folder) or beside_the_blob):
            raise ValueError(f"its external data {location!r} leads outside the model's folder. Copy the data into it")
        if not file.is_file():
            raise ValueError(f"its external data file {location!r} is missing. Put it beside the model")
        return file
