"""The boundary of a run: checking and converting feeds, and making results the caller's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flowgraph.ir.arrays import as_token, frozen_view, to_array
from flowgraph.ir.containers import TensorList
from flowgraph.ir.errors import FeedError
from flowgraph.ir.graph import Value
from flowgraph.ir.types import UNKNOWN, ListType, MapType, OptionalType, SequenceType, TensorType, Type, fixed_shape


def feed_token(value: Value, data: Any) -> Any:
    try:
        return _token(value.type, data)
    except ValueError as error:
        raise FeedError(f"The feed for {value.name!r} must be {value.type}, but {error}.") from None


def _token(type_: Type, data: Any) -> Any:
    """Arrays come back read-only, so no kernel can change a feed, and `results` knows them from its own."""
    if isinstance(type_, TensorType) or (type_ == UNKNOWN and not isinstance(data, Mapping | None)):
        if isinstance(data, Value) or data is None:
            raise ValueError(f"it is {data!r}; feed a number, a list or a numpy array")
        array = to_array(data, type_.dtype if isinstance(type_, TensorType) else None)
        if isinstance(type_, TensorType) and not type_.admits(array.shape):
            raise ValueError(f"its shape is {array.shape}; reshape it")
        return as_token(array) if array.ndim == 0 and not array.dtype.hasobject else frozen_view(array)
    match type_:
        case OptionalType(element):
            return None if data is None else _token(element, data)
        case SequenceType(element) if isinstance(data, list | tuple):
            return [_token(element, each) for each in data]
        case ListType(TensorType(dtype) as element) if isinstance(data, list | tuple):
            items = [None if each is None else _token(element, each) for each in data]
            return TensorList.of(
                dtype, next((each.shape for each in items if each is not None), fixed_shape(element)), items
            )
        case MapType(key, TensorType(dtype)) if isinstance(data, Mapping):
            return dict(zip(to_array(list(data), key).tolist(), to_array(list(data.values()), dtype).tolist()))
    if type_ == UNKNOWN:
        return data
    raise ValueError(f"it is a {type(data).__name__}; feed a list for a sequence, and a dict for a map")


def results(tokens: Sequence[Any]) -> list[Any]:
    """Values that share memory with no feed, no constant and no other result."""
    seen: set[int] = set()

    def own(token: Any) -> Any:
        if isinstance(token, np.ndarray):
            if token.base is not None or not token.flags.writeable or id(token) in seen:
                return token.copy()
            seen.add(id(token))
            return token
        if isinstance(token, np.generic):
            return np.array(token)
        if isinstance(token, TensorList):
            return [own(each) for each in token.items()]
        if isinstance(token, Sequence):
            return [own(each) for each in token]
        return dict(token) if isinstance(token, dict) else token

    return [own(token) for token in tokens]
