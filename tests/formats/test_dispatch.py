"""How `load` and `save` choose a format, and what they say of a file that is not what its name claims."""

import gzip
from pathlib import Path

import pytest
from onnx_text import parse

import flowgraph as fg

ONNX = parse("g (float x) => (float y) { y = Neg(x) }").SerializeToString()
FLOW = (Path(__file__).parent / "data" / "version1.flow").read_bytes()
GRAPHDEF = b"\n\x09\n\x01x\x12\x04NoOp"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", None, "no such file"),
        ("m.pb", b"", "empty"),
        ("m.onnx", LFS, "git lfs pull"),
        ("m.pbtxt", LFS, "git lfs pull"),
        ("m.pb", ONNX, r"an ONNX model\. Rename"),
        ("m.flow", ONNX, r"an ONNX model\. Rename"),
        ("m.bin", ONNX, r"an ONNX model\. Rename"),
        ("m.onnx", FLOW, "a flowgraph file"),
        ("m.onnx", GRAPHDEF, "a binary GraphDef"),
        ("m.pbtxt", GRAPHDEF, "a binary GraphDef"),
        ("m.pb", b'\xef\xbb\xbf# A graph\r\nnode { name: "x" }', "a text GraphDef"),
        ("m.onnx", b"\n<!DOCTYPE html>", "a web page"),
        ("m.onnx", gzip.compress(ONNX, mtime=0), "an archive"),
        ("m.h5", b"\x89HDF\r\n", r"`model\.export\(folder\)`, as a SavedModel"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "a TensorFlow Lite model"),
        ("m.txt", b"hello", r"must end in \.flow, \.onnx, \.pb or \.pbtxt"),
        ("m.flow", b"hello", r"does not begin as a \.flow file"),
        ("m.onnx", b"hello", "truncated, corrupted or not ONNX"),
        ("saved_model.pb", b"\x08\x01\x12\x00", "its graph has no nodes"),
        ("renamed.pb", b"\x08\x01\x12\x00", "part of a SavedModel"),
        ("model.ckpt-100.meta", GRAPHDEF, "not a MetaGraphDef|has no nodes"),
        ("model.ckpt", None, "no such file"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_files_that_cannot_be_loaded(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(fg.FileError, match=message) as raised:
        fg.load(tmp_path / name)
    assert name in str(raised.value)


def test_a_folder(tmp_path):
    with pytest.raises(fg.FileError, match=r"folder holds neither a saved_model\.pb"):
        fg.load(tmp_path)


def test_every_truncation_of_a_model_is_refused(tmp_path):
    # The last field imports a domain that the model does not use.
    for length in range(1, ONNX.rindex(b"B")):
        (tmp_path / "m.onnx").write_bytes(ONNX[:length])
        with pytest.raises(fg.FileError, match="truncated"):
            fg.load(tmp_path / "m.onnx")


def test_extensions_in_any_case(tmp_path):
    (tmp_path / "M.ONNX").write_bytes(ONNX)
    fg.save(fg.load(str(tmp_path / "M.ONNX")), tmp_path / "M.Flow")
    assert fg.Session(fg.load(tmp_path / "M.Flow")).run("y", [1]) == -1


def test_what_cannot_be_saved(tmp_path):
    for arguments, options, message in [
        ((fg.Graph(), tmp_path / "m.pb"), {}, r"must end in \.flow or \.onnx"),
        ((fg.Graph(), tmp_path / "gone/m.flow"), {}, "No such file"),
        ((fg.Graph(), tmp_path / "m.flow"), {"opset": 17}, "takes no opset"),
        ((fg.GraphBuilder(), tmp_path / "m.flow"), {}, "not a graph"),
        ((tmp_path / "m.flow", fg.Graph()), {}, "not a path"),
    ]:
        with pytest.raises(fg.FileError, match=message):
            fg.save(*arguments, **options)
    assert not list(tmp_path.iterdir())
