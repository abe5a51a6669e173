"""Compares the machine code of one op of `ai.onnx.ml` with its kernel."""

from native_checks import assert_same, fenced, outcome

import flowgraph as fg


def one_op(name, arrays, **attributes):
    """The outputs of a node whose inputs are fed, with open shapes."""
    b = fg.GraphBuilder()
    inputs = [b.placeholder(f"x{i}", x.dtype, None) for i, x in enumerate(arrays)]
    outputs = b.op(f"ai.onnx.ml.{name}", *inputs, **attributes)
    return b.graph, list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def matches(name, *runs, tolerance=0, strict=True, fails=False, threads=None, **attributes):
    """Each run is an array, or a list of them. All are made in one session, so that sizes which change become open."""
    runs = [each if isinstance(each, list) else [each] for each in runs]
    graph, outputs = one_op(name, runs[0], **attributes)
    scheduler, native = fg.Session(graph, "scheduler"), fg.Session(graph, "native", strict=strict, threads=threads)
    for feeds in runs:
        wanted = outcome(scheduler, outputs, feeds)
        assert isinstance(wanted, Exception) == fails, wanted
        assert_same(outcome(native, outputs, list(map(fenced, feeds))), wanted, tolerance)
    return native.explain(outputs)
