"""The memory of a run in machine code, and the Python side of the calls that the code makes."""

from __future__ import annotations

import ctypes
import math
import time
import traceback
from typing import Any, NamedTuple

import numpy as np

from flowgraph.control.structured import Var
from flowgraph.exec.kernels import Kernels, is_foreign
from flowgraph.exec.limits import Limits
from flowgraph.exec.native import layout
from flowgraph.exec.native.layout import ARGUMENTS, CAPACITY, DATA, FLAGS, HEADER_WORDS, LENGTH, UNSETTLED, Layout
from flowgraph.exec.native.memory import aligned_bytes
from flowgraph.exec.native.shapes import PackedSequence, Shape, dtype_of, element_type, is_settled, shape_of, stand_in
from flowgraph.exec.python import KernelFailed, RequireFailed, Retreat
from flowgraph.ir.arrays import Array, as_token, frozen_view
from flowgraph.ir.containers import TensorList
from flowgraph.ir.dtypes import BOOL, DType
from flowgraph.ir.op import Kernel
from flowgraph.ir.types import ListType

# A workspace that has grown larger is not kept for the next run.
_MOST_KEPT_BYTES = 1 << 25
# Unset elements take no memory in Python, so a list that gets more at once is left to it.
_MOST_UNSET_BYTES = 1 << 30
_POLL_SECONDS = 0.03
_ANY_LENGTH = ctypes.c_char * (1 << 62)


def _array_at(address: int, dtype: DType, shape: Shape) -> Array:
    memory: Any = _ANY_LENGTH.from_address(address)
    return np.ndarray(shape, dtype, memory) if address else np.empty(shape, dtype)


class ListForm(NamedTuple):
    dtype: DType
    shape: Shape
    is_sequence: bool

    @staticmethod
    def of(var: Var) -> ListForm:
        return ListForm(*element_type(var), isinstance(var.type, PackedSequence))


class _Call(NamedTuple):
    addresses: list[int]
    kernel: Kernel
    inputs: list[Any]
    # The inputs that a kernel must not get as views: scalars, and all of a user's op, which may keep them.
    copied: list[int]
    outputs: list[Array]


class Workspace:
    """It serves one run at a time, and is dropped if that run fails."""

    def __init__(self, plan: Layout, kernels: Kernels) -> None:
        self.plan, self.kernels = plan, kernels
        self.memory = aligned_bytes(plan.size)
        self.memory[: 8 * plan.word_count] = 0
        self.words: Any = self.memory[: 8 * plan.word_count].data.cast("q")
        self.is_light = plan.size < _MOST_KEPT_BYTES
        self._address = self.memory.ctypes.data
        self._declared_shapes = list(plan.declared_shapes)
        # The memory of lists, by address.
        self._blocks: dict[int, Array] = {}
        # The last call of each callback. Most find their operands in the same places every time.
        self._calls: dict[layout.Site, _Call] = {}
        self._polled = 0.0

    def size(self) -> int:
        return self.memory.size + sum(each.size for each in self._blocks.copy().values())

    def __call__(self, limits: Limits) -> None:
        site = self.plan.sites[self.words[layout.SITE]]
        start = ARGUMENTS + len(site.frames)
        if isinstance(site, layout.Callback):
            try:
                self._run_kernel(site, self.words[start : start + site.operand_count].tolist())
            except BaseException as error:
                # Arrays over the run's memory must not outlive it in a traceback.
                traceback.clear_frames(error.__traceback__)
                if isinstance(error, Retreat) or not isinstance(error, Exception):
                    raise
                inputs = [() if var and isinstance(var.type, ListType) else stand_in(var) for var in site.step.inputs]
                raise KernelFailed(
                    site.step.culprit, inputs, tuple(zip(site.frames, self.words[ARGUMENTS:]))
                ) from error
        elif isinstance(site, layout.Grow):
            self._grow(self._header_at(self.words[start]), self.words[start + 1], site.item_bytes)
        elif isinstance(site, layout.Stray):
            raise RequireFailed
        else:
            # Costs are estimates, and some steps are a thousand times slower on some values.
            fuel, last, self._polled = self.words[layout.NEXT_FUEL], self._polled, time.monotonic()
            fuel *= min(_POLL_SECONDS / max(self._polled - last, 1e-9), 4)
            self.words[layout.NEXT_FUEL] = int(min(max(fuel, layout.FIRST_FUEL), layout.FUEL))
        if limits.is_timed or isinstance(site, layout.Poll):
            limits.check(*((site.frames[-1], self.words[start - 1]) if site.frames else ("", 0)))

    @np.errstate(all="ignore")
    def _run_kernel(self, site: layout.Callback, addresses: list[int]) -> None:
        call = self._calls.get(site)
        if call is None or call.addresses != addresses:
            call = self._calls[site] = self._new_call(site, addresses)
        inputs, outputs = call.inputs.copy(), call.outputs
        for position in call.copied:
            inputs[position] = as_token(inputs[position].copy())
        result = call.kernel(*inputs)
        if type(site) is layout.Failure:
            raise Retreat(f"{site.step.node} met a case that its machine code leaves to numpy")
        for output, array in zip(outputs, (result,) if len(outputs) == 1 else result):
            if array.shape != output.shape or array.dtype != output.dtype:
                raise Retreat(f"the shape that {site.step.node} gives changes")
            output[...] = array

    def _new_call(self, site: layout.Callback, addresses: list[int]) -> _Call:
        step, passed = site.step, dict(zip(site.passed, addresses))
        inputs = [self._input(var, passed.get(position)) for position, var in enumerate(step.inputs)]
        places = zip(step.outputs, addresses[len(passed) :])
        outputs = [_array_at(address, dtype_of(var), shape_of(var)) for var, address in places]
        arrays = [position for position in passed if isinstance(inputs[position], np.ndarray)]
        copied = [position for position in arrays if is_foreign(step.node) or not inputs[position].ndim]
        return _Call(addresses, self.kernels.of(step.node), inputs, copied, outputs)

    def _input(self, var: Var | None, address: int | None) -> Any:
        if var is None or address is None:
            return None if (array := stand_in(var)) is None else as_token(array)
        if isinstance(var.type, ListType):
            return self.list_at(address, ListForm.of(var))
        return frozen_view(_array_at(address, dtype_of(var), shape_of(var)))

    def _header_at(self, address: int) -> int:
        return (address - self._address) // 8

    def _grow(self, header: int, length: int, item_bytes: int) -> None:
        words, kept = self.words, self.words[header + LENGTH]
        if (length - kept - 1) * (item_bytes + 1) > _MOST_UNSET_BYTES:
            raise Retreat("a list is too long")
        capacity = max(length, 2 * words[header + CAPACITY], 4096 // (item_bytes + 1))
        block = aligned_bytes(capacity * (item_bytes + 1))
        if (old := self._blocks.pop(words[header + DATA], None)) is not None:
            block[: kept * item_bytes] = old[: kept * item_bytes]
            block[capacity * item_bytes :][:kept] = old[words[header + CAPACITY] * item_bytes :][:kept]
        self._blocks[address := block.ctypes.data] = block
        words[header + DATA], words[header + FLAGS] = address, address + capacity * item_bytes
        words[header + CAPACITY] = capacity
        self.is_light &= sum(each.size for each in self._blocks.values()) < _MOST_KEPT_BYTES

    def _parts(self, header: int, dtype: DType, shape: Shape) -> tuple[Array, Array]:
        """A list's elements, and whether each is set."""
        length, data, flags = (self.words[header + word] for word in (LENGTH, DATA, FLAGS))
        return _array_at(data, dtype, (length, *shape)), _array_at(flags, BOOL, (length,))

    def put_list(self, number: int, token: Any, form: ListForm) -> None:
        """Copies in the list that is a program's first, second or other such input."""
        dtype, shape, is_sequence = form
        items: TensorList = TensorList.of(dtype, shape, token) if is_sequence else token
        words, header = self.words, self.plan.first_header + HEADER_WORDS * number
        words[header + LENGTH] = words[header + UNSETTLED] = 0
        if items.length > words[header + CAPACITY]:
            self._grow(header, items.length, math.prod(shape) * dtype.itemsize)
        words[header + LENGTH] = items.length
        if not is_settled(items.element_shape):
            self._declared_shapes += [items.element_shape] * (items.element_shape not in self._declared_shapes)
            words[header + UNSETTLED] = self._declared_shapes.index(items.element_shape) + 1
        data, flags = self._parts(header, dtype, shape)
        if (packed := items.stacked()) is not None:
            data[...], flags[...] = packed, True
            return
        if any(item.shape != shape or not is_settled(items.element_shape) for item in items.written().values()):
            raise Retreat("the elements of a list differ in shape")
        data[...], flags[...] = 0, False
        for index, item in items.written().items():
            data[index], flags[index] = item, True

    def list_at(self, address: int, form: ListForm) -> TensorList | list[Array]:
        """A copy of the list whose header lies at an address."""
        dtype, shape, is_sequence = form
        data, flags = self._parts(header := self._header_at(address), dtype, shape)
        if is_sequence:
            return list(data.copy())
        if unsettled := self.words[header + UNSETTLED]:
            return TensorList(dtype, self._declared_shapes[unsettled - 1], len(data))
        data, flags = data.copy(), flags.copy()
        if np.count_nonzero(flags) == len(flags):
            return TensorList.packed(data)
        return TensorList.of(dtype, shape, (data[at, ...] if is_set else None for at, is_set in enumerate(flags)))
