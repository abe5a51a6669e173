"""Weights in files beside the model."""

import os

import numpy as np
import pytest
from onnx import TensorProto
from onnx_text import parse

import flowgraph as fg

DATA = np.arange(4, dtype=np.float32).tobytes()


def write_model(path, location, **entries):
    model = parse("g () => (float[2] y) { y = Identity(w) }")
    weight = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def weights(path):
    return fg.Session(fg.load(path)).run("y").tolist()


@pytest.mark.parametrize(("entries", "expected"), [({}, [0, 1]), ({"offset": 8, "length": 8}, [2, 3])])
def test_offsets(tmp_path, entries, expected):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(DATA)
    assert weights(write_model(tmp_path / "m.onnx", "data/w.bin", **entries)) == expected


def test_the_layout_of_the_hugging_face_cache(tmp_path):
    write_model(tmp_path / "blobs/1a", "m.onnx_data")
    (tmp_path / "blobs/2b").write_bytes(DATA)
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../../blobs/1a")
    (snapshot / "m.onnx_data").symlink_to("../../../blobs/2b")
    assert weights(snapshot / "m.onnx") == [0, 1]


@pytest.mark.parametrize("location", ["../secret", "sub/../../secret", "{}/secret", "link", "up/secret"])
def test_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "secret").write_bytes(DATA)
    model = write_model(tmp_path / "model/m.onnx", location.format(tmp_path))
    (tmp_path / "model/link").symlink_to("../secret")
    (tmp_path / "model/up").symlink_to("..")
    with pytest.raises(fg.FileError, match="outside the model's folder"):
        fg.load(model)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("gone.bin", {}, "'gone.bin' is missing"),
        ("pipe", {}, "'pipe' is missing"),
        ("w.bin", {"offset": 12}, "has only 16"),
        ("w.bin", {"offset": -8}, "has only 16"),
        ("w.bin", {"length": 2**60}, "has only 16"),
        ("w.bin", {"length": 4}, "needs 8 bytes"),
        ("w.bin", {"offset": "soon"}, "'soon'"),
    ],
)
def test_data_that_is_not_there(tmp_path, location, entries, message):
    (tmp_path / "w.bin").write_bytes(DATA)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(fg.FileError, match=message):
        fg.load(write_model(tmp_path / "m.onnx", location, **entries))
