import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from flowgraph.ir.dtypes import NAMES, from_code
from flowgraph.ops import protos

PROGRAM = """
import sys
import numpy as np
import flowgraph as fg

graph = fg.load(sys.argv[1])
assert fg.Session(graph, "native", strict=True).run("y", {"x": np.float32([-3, 5])}).tolist() == [0, 7]
fg.save(graph, sys.argv[2])
fg.load(sys.argv[2])
import flowgraph.formats.tensorflow
assert "ml_dtypes" not in sys.modules

import onnx
halves = onnx.helper.make_tensor("halves", onnx.TensorProto.BFLOAT16, [2], [1.5, -2])
assert onnx.numpy_helper.to_array(halves).tolist() == [1.5, -2]
import ml_dtypes
assert ml_dtypes.__spec__.name == "ml_dtypes" and onnx._mapping.TENSOR_TYPE_MAP[16].np_dtype == ml_dtypes.bfloat16
"""


def test_ordinary_graphs_leave_ml_dtypes_unimported_and_onnx_whole(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) <float[2] w = {1, 2}, float low = {0}>'
        "{ sum = Add(x, w) y = Clip(sum, low) }"
    )
    onnx.save(model, tmp_path / "model.onnx")
    subprocess.run([sys.executable, "-c", PROGRAM, tmp_path / "model.onnx", tmp_path / "model.flow"], check=True)


@pytest.mark.parametrize("code", sorted(NAMES.keys() - {TensorProto.STRING}))
def test_tensors_are_read_and_written_as_onnx_does(code):
    array = np.array([[1, 1, 0.5], [-1, 1, 1]]).astype(np.float32).clip(0 if "u" in NAMES[code] else -1)
    array = array.astype(from_code(code)).T
    assert protos.tensor_to_proto(array, "t") == onnx.numpy_helper.from_array(array, "t")
    listed = helper.make_tensor("t", code, array.shape, array)
    read = protos.tensor_from_proto(listed)
    assert read.dtype == array.dtype and read.tobytes() == onnx.numpy_helper.to_array(listed).tobytes()
