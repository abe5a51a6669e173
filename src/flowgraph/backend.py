"""ONNX's backend interface, so that tools written for it can run models here.

The module itself serves as a backend: `flowgraph.backend.run_model(model, inputs)`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx.backend import base  # noqa: TID251

from flowgraph.exec.session import Session
from flowgraph.formats.onnx import read_model
from flowgraph.ir.arrays import to_array
from flowgraph.ir.errors import Error
from flowgraph.ir.types import SequenceType, TensorType, Type
from flowgraph.ops import VERSIONS, protos
from flowgraph.ops.onnx_api import ModelProto, NodeProto, TypeProto, helper


class PreparedModel(base.BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session
        self._results = base.namedtupledict("Outputs", [value.name for value in session.graph.outputs])

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name. `inputs` is a list in declared order, a dict, or a single array."""
        feeds = [inputs] if isinstance(inputs, np.ndarray | np.generic) else inputs
        return self._results(*self.session.run(None, feeds, **options))


class Backend(base.Backend):
    """Options that are meant for other backends are ignored, as ONNX's test runner expects."""

    @classmethod
    def prepare(
        cls, model: ModelProto, device: str = "CPU", engine: str = "auto", strict: bool = False, **_: Any
    ) -> PreparedModel:
        if not cls.supports_device(device):
            raise Error(f"The device {device!r} is not supported. Use 'CPU'.")
        return PreparedModel(Session(read_model(model), engine, strict=strict))

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        """Runs one node, of the newest opset or that of `opset_version`, on a value for each input that it names."""
        feeds = inputs if isinstance(inputs, dict) else dict(zip(filter(None, node.input), inputs))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, protos.type_to_proto(_type_of(data))) for name, data in feeds.items()],
            [helper.make_value_info(name, TypeProto()) for name in node.output if name],
        )
        opsets = {domain: newest for domain, (_, newest) in VERSIONS.items()}
        if "opset_version" in options:
            opsets[node.domain] = options["opset_version"]
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()])
        return cls.prepare(model, device, **options).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


def _type_of(data: Any) -> Type:
    if isinstance(data, list) and data and isinstance(data[0], np.ndarray):
        return SequenceType(TensorType(to_array(data[0]).dtype))
    array = to_array(data)
    return TensorType(array.dtype, array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
