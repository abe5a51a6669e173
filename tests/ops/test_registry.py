import runpy
from pathlib import Path

import numpy as np
import pytest
from onnx import defs, helper, shape_inference

import flowgraph as fg
from flowgraph.ir.dtypes import as_dtype, code_of
from flowgraph.ops import VERSIONS, all_ops, elementwise, lookup, protos, registry, standard

ROOT = Path(__file__).parents[2]
ELEMENTWISE = [row[0] for row in elementwise._ROWS if "." not in row[0]]


@pytest.mark.parametrize(("opset", "since"), [(7, 1), (10, 1), (11, 11), (20, 13), (29, 25), (None, 25)])
def test_lookup_gives_the_newest_version_not_above_the_opset(opset, since):
    assert lookup("Squeeze", version=opset).since == since
    assert lookup("Squeeze", "ai.onnx", opset).since == since


def test_ops_with_schemas_of_their_own_have_old_versions_too():
    assert [lookup("Add", version=opset).since for opset in (7, 13, 14, 29)] == [7, 13, 14, 14]


@pytest.mark.parametrize(("domain", "opset"), [("", 6), ("", 30), ("ai.onnx.ml", 6)])
def test_an_opset_outside_the_range_of_its_domain_is_refused(domain, opset):
    with pytest.raises(fg.BuildError, match=f"Opset {opset} .* from {VERSIONS[domain][0]} to {VERSIONS[domain][1]}"):
        lookup("Add", domain, opset)


def test_an_unknown_op_is_named():
    with pytest.raises(fg.BuildError, match="no op 'Gelu' at opset 19"):
        lookup("Gelu", version=19)
    with pytest.raises(fg.BuildError, match="Did you mean 'Reshape'"):
        lookup("Reshap")


def test_a_schema_describes_its_op():
    schema = lookup("Pad").schema
    assert [each.arity for each in schema.inputs] == ["single", "single", "optional", "optional"]
    assert schema.attributes["mode"] == fg.ops.Attribute("string", "constant")
    assert schema.constraints["Tind"] == {"int32", "int64"}
    assert "padded" in schema.doc
    assert lookup("Concat").schema.attributes["axis"].required
    assert lookup("Scatter").schema.deprecated and not schema.deprecated
    assert lookup("Pad").deterministic and not lookup("RandomNormal").deterministic


def test_every_op_of_the_default_domain_can_run():
    lowered = {"If", "Loop", "Scan", "SequenceMap"}
    names = {schema.name for schema in defs.get_all_schemas() if not schema.domain} - lowered
    assert [name for name in names if not (lookup(name).prepare or lookup(name).body)] == []


def test_a_duplicate_is_refused():
    with pytest.raises(fg.BuildError, match="Add version 14 is already registered"):
        registry.add(lookup("Add"))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Gather", [[1.0]], {}, "given 1 input,"),
        ("Gather", [None, 0], {}, "not optional"),
        ("Gather", [[1.0], 0.5], {}, "must be one of int32, int64"),
        ("Gather", [[1.0], 0], {"axes": 0}, "Did you mean 'axis'"),
        ("Gather", [[1.0], 0], {"axis": "0"}, "of kind int"),
        ("Gather", [[1.0], 0], {"axis": 2**70}, "out of range"),
        ("Gather", [[1.0], 0], {"outputs": 2}, "given 2 outputs"),
        ("Concat", [[1.0]], {}, "needs the attribute 'axis'"),
        ("Concat", [], {"axis": 0}, "at least one input"),
        ("Sum", [], {}, "at least one input"),
        ("Split", [[1.0]], {"outputs": 0}, "at least one output"),
        ("ReduceSum", [[1.0]], {"keepdims": 2}, "0 or 1"),
        ("Multinomial", [[[1.0]]], {"dtype": "float32"}, "cannot be float32"),
        ("Optional", [], {}, "the attribute 'type'"),
    ],
)
def test_nodes_are_verified(op, inputs, attributes, message):
    b = fg.GraphBuilder()
    with pytest.raises(fg.BuildError, match=f"Cannot add {op}.*{message}"):
        b.op(op, *inputs, **attributes)
    assert b.graph.nodes == []


def test_an_old_version_is_held_to_its_own_schema():
    with pytest.raises(fg.BuildError, match="is int8"):
        fg.GraphBuilder().op(lookup("Add", version=13), np.int8(1), np.int8(1))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_schemas_are_those_of_onnx(name):
    def described(op):
        schema = op.schema
        slots = [
            [(each.arity, schema.constraints[each.variable]) for each in side]
            for side in (schema.inputs, schema.outputs)
        ]
        return op.since, slots, dict(schema.attributes)

    assert described(lookup(name)) == described(standard.record(name, "", VERSIONS[""][1]))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_types_are_those_of_onnx_and_of_the_kernels(name):
    op = lookup(name)
    count = 2 if op.schema.inputs[0].arity == "variadic" else len(op.schema.inputs)
    shapes = [("n", 1, 3), (2, 1), ()][:count]
    variables = [op.schema.input(index).variable for index in range(count)]
    for dtype in op.schema.constraints["T"] - {"string"}:
        b = fg.GraphBuilder()
        dtypes = [as_dtype({"T": dtype, "B": "bool", "E": "float32"}[each]) for each in variables]
        result = b.op(name, *(b.placeholder("x", *pair) for pair in zip(dtypes, shapes)))
        types = {str(i): helper.make_tensor_type_proto(code_of(dtypes[i]), shapes[i]) for i in range(count)}
        found = shape_inference.infer_node_outputs(defs.get_schema(name), helper.make_node(name, types, ["y"]), types)
        assert result.type == protos.type_from_proto(found["y"])
        for shape in ((), (2,)):
            with np.errstate(all="ignore"):
                actual = op.prepare(result.node)(*(np.ones(shape, each)[()] for each in dtypes))
            assert (actual.dtype, actual.shape) == (result.dtype, shape)


def test_all_ops_lists_current_versions():
    assert {"Add-14", "Squeeze-25", "flowgraph.Merge-1"} <= {f"{op.full_name}-{op.since}" for op in all_ops()}


def test_the_table_of_ops_is_current():
    page = runpy.run_path(str(ROOT / "scripts/ops_table.py"))["page"]()
    assert (ROOT / "docs/ops.md").read_text("utf-8") == page, "run `python scripts/ops_table.py`"
