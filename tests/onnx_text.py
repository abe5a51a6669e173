"""ONNX models written in ONNX's text syntax."""

import onnx.parser
from oracle import assert_same, load, run_onnxruntime

import flowgraph as fg


def parse(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>\n{text}')


def run(model, feeds=None):
    """The results of the scheduler, which the other engines must give too."""
    graph = load(model)
    results = fg.Session(graph, "scheduler").run(None, feeds)
    for engine in ("python", "native"):
        assert_same(fg.Session(graph, engine).run(None, feeds), results)
    return results


def assert_agrees(model, feeds):
    assert_same(run(model, feeds), run_onnxruntime(model, feeds))
