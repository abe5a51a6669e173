"""Makes one series of calls of the libtensorflow that the command line names, and prints what it saw as JSON."""

import ctypes as C
import json
import os
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
from google.protobuf import text_format

from flowgraph.formats.tensorflow import GraphDef, NodeDef
from flowgraph.formats.tensorflow.messages import AttrValue, FunctionDef, MetaGraphDef

CODES = {"float32": 1, "float64": 2, "int32": 3, "int64": 9, "bool": 10}
DTYPES = {code: name for name, code in CODES.items()}
FLOAT, DOUBLE, INT32, INT64, BOOL = CODES.values()
STRING, VARIANT, STRING_BYTES = 7, 21, 24


class Pointer(C.c_void_p):
    pass


class Output(C.Structure):
    _fields_ = (("operation", Pointer), ("index", C.c_int))


class Buffer(C.Structure):
    _fields_ = (("data", C.c_void_p), ("length", C.c_size_t))


class Refused(Exception):
    pass


MODELS = Path(__file__).resolve().parents[3] / "examples/models"
LIBRARY = C.CDLL(sys.argv[1])


def call(name, *arguments, returns=Pointer):
    function = getattr(LIBRARY, f"TF_{name}")
    function.restype = returns
    return function(*(each.encode() if isinstance(each, str) else each for each in arguments))


def checked(name, *arguments, returns=Pointer):
    status = call("NewStatus")
    result = call(name, *arguments, status, returns=returns)
    if code := call("GetCode", status, returns=C.c_int):
        print(name, call("Message", status, returns=C.c_char_p), file=sys.stderr)
        raise Refused(f"{name} gives status {code}")
    return result


def outcome(function, *arguments, **options):
    try:
        result = function(*arguments, **options)
    except Refused as refusal:
        return str(refusal)
    return result if isinstance(result, list | dict) else "accepted"


def c_array(type_, items):
    return (type_ * len(items))(*items), len(items)


def to_tensor(array):
    if array.dtype == object:
        tensor = call("AllocateTensor", STRING, None, 0, C.c_size_t(STRING_BYTES))
        call("StringInit", call("TensorData", tensor))
        call("StringCopy", call("TensorData", tensor), array.item(), C.c_size_t(len(array.item())))
        return tensor
    tensor = call("AllocateTensor", CODES[array.dtype.name], *c_array(C.c_int64, array.shape), C.c_size_t(array.nbytes))
    C.memmove(call("TensorData", tensor), array.tobytes(), array.nbytes)
    return tensor


def from_tensor(tensor):
    if call("TensorType", tensor, returns=C.c_int) == VARIANT:
        return tensor
    if call("TensorType", tensor, returns=C.c_int) == STRING:
        string = call("TensorData", tensor)
        return C.string_at(
            call("StringGetDataPointer", string), call("StringGetSize", string, returns=C.c_size_t)
        ).hex()
    dtype = DTYPES[call("TensorType", tensor, returns=C.c_int)]
    shape = [call("Dim", tensor, axis, returns=C.c_int64) for axis in range(call("NumDims", tensor, returns=C.c_int))]
    data = C.string_at(call("TensorData", tensor), call("TensorByteSize", tensor, returns=C.c_size_t))
    return [dtype, shape, np.frombuffer(data, dtype).tolist()]


def set_attr(description, name, value):
    match value:
        case np.ndarray():
            checked("SetAttrTensor", description, name, to_tensor(value))
        case Pointer():
            checked("SetAttrTensor", description, name, value)
        case bool():
            call("SetAttrBool", description, name, value)
        case str():
            call("SetAttrString", description, name, value, C.c_size_t(len(value)))
        case tuple():
            call("SetAttrShape", description, name, *c_array(C.c_int64, value))
        case list():
            call("SetAttrTypeList", description, name, *c_array(C.c_int, value))
        case int() if name in ("T", "DstT") or name.endswith("type"):
            call("SetAttrType", description, name, value)
        case _:
            call("SetAttrInt", description, name, C.c_int64(value))


class Graph:
    """Tensors go by name."""

    def __init__(self):
        self.graph = call("NewGraph")
        self.session = self.new_session()

    def new_session(self):
        return checked("NewSession", self.graph, call("NewSessionOptions"))

    def output(self, tensor):
        name, _, port = tensor.partition(":")
        return Output(call("GraphOperationByName", self.graph, name), int(port or 0))

    def outputs(self, tensors):
        return c_array(Output, [self.output(each) for each in tensors])

    def add(self, op, name, *inputs, **attrs):
        description = call("NewOperation", self.graph, op, name)
        for each in inputs:
            if isinstance(each, list):
                call("AddInputList", description, *self.outputs(each))
            elif each.startswith("^"):
                call("AddControlInput", description, self.output(each[1:]).operation)
            else:
                call("AddInput", description, self.output(each))
        for key, value in attrs.items():
            set_attr(description, key, value)
        checked("FinishOperation", description)
        return name

    def constant(self, name, value, dtype="int32"):
        return self.add("Const", name, dtype=CODES[dtype], value=np.array(value, dtype))

    def update(self, name, source):
        checked("UpdateEdge", self.graph, self.output(source), self.output(name))

    def load(self, graphdef, prefix="", uniquify="", mapping=None, after=None):
        if isinstance(graphdef, str):
            graphdef = text_format.Parse(graphdef, GraphDef())
        data, options = graphdef.SerializeToString(), call("NewImportGraphDefOptions")
        call("ImportGraphDefOptionsSetPrefix", options, prefix)
        for what in uniquify.split():
            call(f"ImportGraphDefOptionsSetUniquify{what}", options, 1)
        for name, replacement in (mapping or {}).items():
            call("ImportGraphDefOptionsAddInputMapping", options, name, 0, self.output(replacement))
        if after:
            call("ImportGraphDefOptionsAddControlDependency", options, self.output(after).operation)
        checked("GraphImportGraphDef", self.graph, call("NewBufferFromString", data, C.c_size_t(len(data))), options)

    def export(self):
        return filled("GraphToGraphDef", GraphDef, self.graph)

    def run(self, fetches, feeds=None, targets=(), session=None):
        feeds, results = feeds or {}, (Pointer * len(fetches))()
        fed = c_array(
            Pointer, [each if isinstance(each, Pointer) else to_tensor(np.asarray(each)) for each in feeds.values()]
        )
        awaited = c_array(Pointer, [self.output(each).operation for each in targets])
        inputs, outputs = self.outputs(feeds)[0], self.outputs(fetches)[0]
        checked(
            "SessionRun", session or self.session, None, inputs, *fed, outputs, results, len(fetches), *awaited, None
        )
        return [from_tensor(each) for each in results]

    def dtypes(self, name):
        count = call("OperationNumOutputs", self.output(name).operation, returns=C.c_int)
        return [call("OperationOutputType", self.output(f"{name}:{port}"), returns=C.c_int) for port in range(count)]

    def shape(self, tensor):
        rank = checked("GraphGetTensorNumDims", self.graph, self.output(tensor), returns=C.c_int)
        sizes = (C.c_int64 * max(rank, 0))()
        checked("GraphGetTensorShape", self.graph, self.output(tensor), sizes, rank)
        return [rank, *sizes]

    def names(self):
        return sorted(node.name for node in self.export().node)


def with_operands():
    g = Graph()
    g.add("Placeholder", "x", dtype=FLOAT, shape=(1, 2))
    g.constant("f", [[1.5, -2]], "float32")
    g.constant("d", [0.5], "float64")
    g.constant("i", [1, 0])
    g.constant("zero", 0)
    g.constant("long", [0], "int64")
    g.constant("yes", True, "bool")
    return g


# An op, its inputs, the attrs to set, and those to be inferred.
INFERRED = [
    ("AddV2", ["f", "f"], {}, "T"),
    ("AddN", [["f", "f", "f"]], {}, "N T"),
    ("IdentityN", [["f", "i", "yes"]], {}, "T"),
    ("ShapeN", [["f", "f"]], {}, "N T"),
    ("ShapeN", [["d"]], {"out_type": INT64}, "N T"),
    ("ConcatV2", [["f", "f"], "zero"], {}, "N T Tidx"),
    ("ConcatOffset", ["zero", ["i", "i"]], {}, "N shape_type"),
    ("Pack", [["d", "d"]], {"N": 2}, "N T"),
    ("DynamicStitch", [["i", "i"], ["i", "i"]], {}, "N T"),
    ("Merge", [["d"]], {}, "N T"),
    ("Switch", ["d", "yes"], {}, "T"),
    ("Cast", ["f"], {"DstT": INT32}, "SrcT"),
    ("GatherV2", ["f", "long", "zero"], {}, "Tparams Tindices Taxis"),
    ("Sum", ["f", "long"], {}, "T Tidx"),
    ("ArgMax", ["f", "zero"], {}, "T Tidx"),
    ("Unique", ["i"], {}, "T"),
    ("Unpack", ["i"], {"num": 2}, "T"),
    ("Fill", ["long", "yes"], {}, "T index_type"),
    ("Assert", ["yes", ["f", "i"]], {}, "T"),
]


def inferred_attrs():
    for op, inputs, attrs, inferred in INFERRED:
        g, again = with_operands(), Graph()
        g.add(op, "y", *inputs, **attrs)
        exported = next(node for node in g.export().node if node.name == "y")
        again.load(g.export())
        fetches = [f"y:{port}" for port in range(len(g.dtypes("y")))][op == "Switch" :]
        attrs = {name: str(exported.attr[name]) for name in inferred.split()}
        yield op, attrs, g.dtypes("y"), g.run(fetches, targets=["y"]), again.run(fetches, targets=["y"])


def refused_operations():
    g = with_operands()
    yield outcome(g.add, "AddV2", "y", "f", "d")
    yield outcome(g.add, "AddV2", "y", "f")
    yield outcome(g.add, "Neg", "y", "f", "f")
    yield outcome(g.add, "Neg", "y", "f", T=INT32)
    yield outcome(g.add, "AddN", "y", ["f", "f"], N=3)
    yield outcome(g.add, "AddN", "y", ["f", "d"])
    yield outcome(g.add, "IdentityN", "y", ["f", "d"], T=[FLOAT, FLOAT])
    yield outcome(g.add, "Switch", "y", "f", "zero")
    yield outcome(g.add, "Cast", "y", "f")
    yield outcome(g.add, "Split", "y", "zero", "i")
    yield outcome(g.add, "Placeholder", "y")
    yield outcome(g.add, "Neg", "x", "f")
    yield g.names()
    g.add("Neg", "y", "f")
    g.add("Cast", "wide", "f", DstT=DOUBLE)
    # TensorFlow refuses the run, and the drop-in the edit.
    yield outcome(g.update, "y", "wide") == "accepted" and isinstance(outcome(g.run, ["y"]), list)


def types_of_lists():
    g = with_operands()
    g.add("TensorListFromTensor", "list", "i", g.constant("shape", np.zeros(0)))
    yield g.dtypes("list"), g.dtypes(g.add("Identity", "same", "list"))
    yield g.run([g.add("TensorListGetItem", "item", "same", "zero", "shape", element_dtype=INT32)])


def feeds():
    g = with_operands()
    g.add("Neg", "y", "x")
    g.add("Shape", "shape", "y")
    g.add("Sum", "sum", "y", g.constant("last", -1))
    g.add("Identity", "later", "f", "^x")
    for shape in (1, 2), (3, 2), (0, 2), (2,), (2, 1, 3), (1, 2):
        x = np.arange(np.prod(shape), dtype="float32").reshape(shape)
        yield g.run(["y", "shape", "sum", "later"], {"x": x})
        yield g.run(["shape", "sum"], {"y": x})
    yield g.run(["y", "y"], {"x": np.float32(4)})
    yield g.run(["sum"], {"x": np.ones((1, 2), "float32"), "last": np.int32(0)})
    g.add("Fill", "filled", "shape", "zero")
    yield g.run(["filled", g.add("Size", "size", "filled")], {"shape": np.int32([3, 1, 1])})
    yield outcome(g.run, ["y"], {"x": np.ones((1, 2))})
    yield outcome(g.run, ["y"], {"x": np.ones((1, 2), "int32")})
    yield outcome(g.run, ["y"])
    g.add("EnsureShape", "sure", "x", shape=(1, 2))
    yield outcome(g.run, ["sure"], {"x": np.ones((2, 2), "float32")})


def seeded_draws():
    g = with_operands()
    g.add("RandomUniform", "random", g.constant("shape", [4]), dtype=FLOAT, seed=1, seed2=2)
    yield g.run(["random"]), g.run(["random"]), g.run(["random"], session=g.new_session())
    g.add("RandomUniformInt", "whole", "shape", g.constant("low", -5), g.constant("high", 99), seed=-1, seed2=2**40)
    for op in "RandomStandardNormal", "TruncatedNormal":
        g.add(
            "Round",
            op,
            g.add(
                "Mul",
                f"{op}/large",
                g.add(op, f"{op}/draw", "shape", dtype=DOUBLE, seed=3),
                g.constant(f"{op}/scale", 1e6, "float64"),
            ),
        )
    for shape in [4], [3, 7], [1]:
        yield g.run(["random", "whole", "RandomStandardNormal", "TruncatedNormal"], {"shape": np.int32(shape)})


def calling(number, op="PartitionedCall"):
    attrs = """attr { key: "f" value { func { name: "body" } } } attr { key: "Tin" value { list {} } }
        attr { key: "Tout" value { list { type: DT_INT32 type: DT_INT32 } } }"""
    return f"""node {{ name: "y" op: "{op}" {attrs if op != "body" else ""} }}
        library {{ function {{
            signature {{ name: "body" output_arg {{ name: "r" type: DT_INT32 }} output_arg {{ name: "s" type: 3 }} }}
            node_def {{ name: "c" op: "Const" attr {{ key: "dtype" value {{ type: DT_INT32 }} }}
                attr {{ key: "value" value {{ tensor {{ dtype: DT_INT32 int_val: {number} }} }} }} }}
            ret {{ key: "r" value: "c:output:0" }} ret {{ key: "s" value: "c:output:0" }} }} }}"""


def functions():
    g = Graph()
    g.load(calling(2), "a")
    yield outcome(g.load, calling(3), "b"), g.names()
    g.load(calling(2), "c")
    g.load(calling(2, "body"), "d")
    g.add("body", "e")
    yield g.dtypes("d/y"), g.dtypes("e"), g.run(["a/y", "c/y", "d/y:1", "e:1"]), len(g.export().library.function)
    yield outcome(Graph().load, calling(2).replace('"body"', '"Neg"'))


def versions():
    g = Graph()
    g.add("Placeholder", "before", dtype=FLOAT, shape=())
    old = """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
        attr { key: "shape" value { shape {} } } }"""
    g.load(old + "versions { producer: 30 }", "newer")
    g.load(old + "versions { producer: 21 }", "older")
    yield [g.shape(name) for name in ("before", "newer/x", "older/x")], g.export().versions.producer
    yield g.run([g.add("Neg", "y", "older/x")], {"older/x": np.float32([1, 2])})


def names_of_imports():
    model = """node { name: "a" op: "NoOp" } node { name: "a_1" op: "NoOp" } node { name: "b/c" op: "NoOp" }
        node { name: "scope" op: "NoOp" input: "^a" attr { key: "_class" value { list { s: "loc:@a" } } } }"""
    for prefix, uniquify in ("", "Names"), ("p", "Names"), ("p/", "Prefix"), ("p", "Names Prefix"), ("scope", "Prefix"):
        g = Graph()
        g.add("NoOp", "scope/inner")
        for _ in range(3):
            g.load(model, prefix, uniquify)
        places = {node.name: [*map(bytes.decode, node.attr["_class"].list.s)] for node in g.export().node}
        yield places, outcome(Graph().load, g.export())


def mapped_imports():
    model, g = with_operands(), with_operands()
    model.add("Neg", "y", "x")
    yield outcome(g.load, model.export(), "wrong", mapping={"x": "d"}), g.names()
    g.load(model.export(), "first", mapping={"x": "f"})
    g.load(model.export(), "second", mapping={"x": "first/y"})
    yield g.run(["first/y", "second/y"]), g.shape("second/y")
    g.add("Assert", "never", g.constant("no", False, "bool"), ["f"])
    g.load(model.export(), "guarded", mapping={"x": "f"}, after="never")
    yield outcome(g.run, ["guarded/y"]), outcome(g.run, ["guarded/f"])
    yield outcome(g.load, 'node { name: "n" op: "NoOp" input: "^absent" }'), outcome(g.load, model.export())


def loops():
    model = Graph()
    model.add("Enter", "enter", model.add("Placeholder", "x", dtype=INT32, shape=()), frame_name="loop")
    for name, number in ("one", 1), ("ten", 10):
        model.add("Enter", name, model.constant(f"outer_{name}", number), frame_name="loop", is_constant=True)
    model.add("Merge", "merge", ["enter", "enter"])
    model.add("Switch", "switch", "merge", model.add("LoopCond", "go", model.add("Less", "less", "merge", "ten")))
    model.update("merge:1", model.add("NextIteration", "next", model.add("AddV2", "add", "switch:1", "one")))
    model.add("Exit", "exit", "switch")
    g = Graph()
    g.load(model.export(), "loop", mapping={"outer_ten": g.constant("twenty", 20)})
    yield model.run(["exit"], {"x": np.int32(0)}), g.run(["loop/exit"], {"loop/x": np.int32(0)})


def variables():
    g = Graph()
    one, old, new = g.constant("one", [1]), g.add("VariableV2", "old", dtype=INT32, shape=(1,)), "new"
    g.add("VarHandleOp", new, dtype=INT32, shape=(1,), shared_name=new)
    yield isinstance(outcome(g.run, [old]), list)
    yield g.run([g.add("Assign", "init", old, one)], targets=[g.add("AssignVariableOp", "init_new", new, one)])
    g.add("AssignAddVariableOp", "more", new, g.add("AssignAdd", "up", old, g.add("Placeholder", "x", dtype=INT32)))
    for _ in range(2):
        yield g.run(["up"], {"x": np.int32([5])}, targets=["more"])
    yield g.run([old, g.add("ReadVariableOp", "look", new, dtype=INT32)])
    yield g.run([g.add("IsVariableInitialized", "is_set", old)], session=g.new_session())


def files():
    g = Graph()
    g.add("Placeholder", "contents", dtype=STRING)
    g.add("Const", "name", dtype=STRING, value=np.array(b"../b/\xff", object))
    g.add("ReadFile", "again", "name", "^" + g.add("WriteFile", "write", "name", "contents"))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(tempfile.mkdtemp(dir=folder))
        yield isinstance(outcome(g.run, [g.add("ReadFile", "absent", "name")]), list)
        for contents in (bytes(range(256)), b""):
            yield g.run(["again"], {"contents": np.array(contents, object)}), os.listdir("../b")
        os.chdir(sys.prefix)


def saved_models():
    def load(g, folder, *tags):
        buffer, names = call("NewBuffer"), c_array(C.c_char_p, [each.encode() for each in tags])
        options = call("NewSessionOptions")
        g.session = checked("LoadSessionFromSavedModel", options, None, folder, *names, g.graph, buffer)
        return contents(buffer, MetaGraphDef)

    g, model = Graph(), str(MODELS / "word_counter")
    yield outcome(load, Graph(), model, "train"), outcome(load, Graph(), f"{model}/assets", "serve")
    meta = load(g, model, "serve")
    signature = meta.signature_def["serving_default"]
    fetches = [each.name for _, each in sorted(signature.outputs.items())]
    feeds = {signature.inputs["text"].name: np.array(b"The cat and the dog", object)}
    yield g.run(fetches, feeds), g.run(fetches, feeds), outcome(load, g, model, "serve")
    with tempfile.TemporaryDirectory() as folder:
        prefix = {meta.saver_def.filename_tensor_name: np.array(f"{folder}/counts".encode(), object)}
        g.run([meta.saver_def.save_tensor_name], prefix)
        yield g.run(fetches, feeds), sorted(os.listdir(folder))
        g.run([], prefix, [meta.saver_def.restore_op_name])
        yield g.run(fetches, feeds)


def contents(buffer, kind):
    held = Buffer.from_address(buffer.value)
    return kind.FromString(C.string_at(held.data, held.length))


def filled(name, kind, *arguments):
    checked(name, *arguments, buffer := call("NewBuffer"))
    return contents(buffer, kind)


def name_of(operation):
    return call("OperationName", operation, returns=C.c_char_p).decode()


def spelt(output):
    return f"{name_of(output.operation)}:{output.index}"


class Metadata(C.Structure):
    _fields_ = (("is_list", C.c_ubyte), ("length", C.c_int64), ("type", C.c_int), ("total", C.c_int64))


ATTRS = {
    "String": 's: "a\\000b"', "Int": "i: -5", "Float": "f: 0.5", "Bool": "b: true", "Type": "type: DT_INT64",
    "Shape": "shape { dim { size: -1 } dim { size: 3 } }", "Tensor": "tensor { dtype: DT_INT32 int_val: 7 }",
}  # fmt: skip
NUMBERS = {"Int": C.c_int64, "Float": C.c_float, "Bool": C.c_ubyte, "Type": C.c_int}


def read_attr(operation, key, kind, is_list):
    about = checked("OperationGetAttrMetadata", operation, key, returns=Metadata)
    getter, count = f"OperationGetAttr{kind}{'List' * is_list}", 2 if is_list else 1
    most, pointers, room = [count] * is_list, (Pointer * count)(), C.c_size_t(max(about.total, 0))
    if kind in NUMBERS:
        checked(getter, operation, key, values := (NUMBERS[kind] * count)(), *most)
    elif kind == "Tensor":
        checked(getter, operation, key, pointers, *most)
        values = map(from_tensor, pointers)
    else:
        values, sizes = ((C.c_ubyte if kind == "String" else C.c_int64) * room.value)(), (C.c_size_t * count)()
        checked(getter, operation, key, *[pointers, sizes, count] * is_list, values, room)
        values = [*values, *sizes]
    return [about.is_list, about.length, about.type, about.total, *values]


def attrs():
    g = with_operands()
    description = call("NewOperation", g.graph, "MatMul", "y")
    for kind, text in ATTRS.items():
        for key, whole in (f"_{kind}", text), (f"_{kind}s", f"list {{ {text} {text} }}"):
            message = text_format.Parse(whole, AttrValue()).SerializeToString()
            checked("SetAttrValueProto", description, key, message, C.c_size_t(len(message)))
    yield outcome(checked, "SetAttrValueProto", description, "_damaged", b"\xff", C.c_size_t(1))
    shape = text_format.Parse(ATTRS["Shape"], AttrValue()).shape.SerializeToString()
    checked("SetAttrTensorShapeProto", description, "_a", shape, C.c_size_t(len(shape)))
    checked(
        "SetAttrTensorShapeProtoList",
        description,
        "_b",
        c_array(C.c_char_p, [shape])[0],
        *c_array(C.c_size_t, [len(shape)]),
    )
    checked("SetAttrTensorList", description, "_c", *c_array(Pointer, [to_tensor(np.int32([1, 2]))] * 2))
    call("SetAttrShape", description, "_open", None, -1)
    call("SetAttrBool", description, "transpose_b", True)
    call("SetDevice", description, "/cpu:0")
    call("ColocateWith", description, g.output("f").operation)
    call("AddInput", description, g.output("f")), call("AddInput", description, g.output("x"))
    y = checked("FinishOperation", description)
    for kind in ATTRS:
        yield read_attr(y, f"_{kind}", kind, False), read_attr(y, f"_{kind}s", kind, True)
    yield read_attr(y, "_c", "Tensor", True), read_attr(y, "_open", "Shape", False)
    yield read_attr(y, "transpose_a", "Bool", False), read_attr(y, "T", "Type", False)
    yield outcome(read_attr, y, "absent", "Int", False), outcome(read_attr, y, "T", "Int", False)
    yield [str(filled("OperationGetAttrValueProto", AttrValue, y, key)) for key in ("_a", "_b", "_class")]
    checked("OperationGetAttrTensorShapeProtoList", y, "_b", buffers := (Pointer * 1)(), 1)
    yield contents(buffers[0], type(AttrValue().shape)) == filled(
        "OperationGetAttrTensorShapeProto", type(AttrValue().shape), y, "_a"
    )
    keys = []
    for index in range(call("OperationGetNumAttrs", y, returns=C.c_int)):
        key = C.create_string_buffer(call("OperationGetAttrNameLength", y, index, returns=C.c_int) + 1)
        checked("OperationGetAttrName", y, index, key)
        keys.append(key.value.decode())
    node = filled("OperationToNodeDef", NodeDef, y)
    yield sorted(keys), sorted(node.attr), list(node.input), node.device
    yield call("OperationDevice", y, returns=C.c_char_p).decode()
    about = checked(
        "OperationGetAttrMetadata", g.output(g.add("Squeeze", "z", "f")).operation, "squeeze_dims", returns=Metadata
    )
    yield about.is_list, about.length, about.type


def neighbours():
    g = with_operands()
    g.add("ConcatV2", "y", ["f", "x", "f"], "zero", "^i", "^yes")
    g.add("Split", "z", "zero", "f", "^i", num_split=1)
    for name in ("f", "i", "y", "z"):
        operation, ports, operations = g.output(name).operation, (Output * 9)(), (Pointer * 9)()
        count = call("OperationOutputConsumers", g.output(name), ports, 9, returns=C.c_int)
        yield sorted(map(spelt, ports[:count])), call("OperationOutputNumConsumers", g.output(name), returns=C.c_int)
        for side in ("Inputs", "Outputs"):
            count = call(f"OperationGetControl{side}", operation, operations, 9, returns=C.c_int)
            yield (
                sorted(map(name_of, operations[:count])),
                call(f"OperationNumControl{side}", operation, returns=C.c_int),
            )
    call("OperationAllInputs", g.output("y").operation, ports, 4)
    yield list(map(spelt, ports[:4]))
    for side, name, parameter in ("In", "y", "values"), ("In", "y", "axis"), ("Out", "z", "output"), ("In", "y", "no"):
        yield outcome(
            lambda *given: [checked(*given, returns=C.c_int)],
            f"Operation{side}putListLength",
            g.output(name).operation,
            parameter,
        )
    devices = checked("SessionListDevices", g.session)
    yield [checked(f"DeviceList{what}", devices, 0, returns=C.c_char_p).decode() for what in ("Name", "Type")]
    yield call("DeviceListCount", devices, returns=C.c_int), outcome(checked, "DeviceListName", devices, 1)
    call("DeleteDeviceList", devices)


def stated_shapes():
    g = Graph()
    g.add("Neg", "before", g.add("Placeholder", "x", dtype=FLOAT))
    for sizes in (2, -1), (-1, 3), (2, 4), (2,):
        yield outcome(checked, "GraphSetTensorShape", g.graph, g.output("x"), *c_array(C.c_int64, sizes)), g.shape("x")
    yield g.shape("before"), g.shape(g.add("Neg", "after", "x"))


class Loop(C.Structure):
    _fields_ = (
        ("count", C.c_int), ("test", Pointer), ("tested", C.POINTER(Output)), ("condition", Output), ("body", Pointer),
        ("given", C.POINTER(Output)), ("nexts", C.POINTER(Output)), ("name", C.c_char_p),
    )  # fmt: skip


def add_loop(g, name, firsts, condition, step):
    # TensorFlow reads this array until the loop is finished.
    inputs = g.outputs(firsts)
    loop = checked("NewWhile", g.graph, *inputs, returns=Loop)
    test, body = Graph.__new__(Graph), Graph.__new__(Graph)
    test.graph, body.graph, loop.name = loop.test, loop.body, name
    loop.condition = test.output(condition(test, *map(spelt, loop.tested[: loop.count])))
    for index, each in enumerate(step(body, *map(spelt, loop.given[: loop.count]))):
        loop.nexts[index] = body.output(each)
    return gotten("FinishWhile", loop.count, C.byref(loop))


def gotten(name, count, *arguments):
    """The tensors that a function writes after its status."""
    call(name, *arguments, status := call("NewStatus"), outputs := (Output * count)())
    if code := call("GetCode", status, returns=C.c_int):
        print(name, call("Message", status, returns=C.c_char_p), file=sys.stderr)
        raise Refused(f"{name} gives status {code}")
    return list(map(spelt, outputs))


def gradients_of(g, ys, xs, weights=None, prefix=None):
    given = weights and g.outputs(weights)[0]
    return gotten("AddGradientsWithPrefix", len(xs), g.graph, prefix, *g.outputs(ys), *g.outputs(xs), given)


def below_three(g, i, x):
    return g.add("Less", "less", i, g.constant("three", 3))


def doubling(g, i, x):
    return g.add("AddV2", "next", i, g.constant("one", 1)), g.add("Mul", "twice", x, g.constant("two", 2, "float32"))


def whole_loops():
    def nested(g, i, x):
        return doubling(g, i, add_loop(g, b"inner", [i, x], below_three, doubling)[1])

    g, again, feeds = with_operands(), Graph(), {"x": np.float32([[1, 2]])}
    results = add_loop(g, b"loop", ["zero", "x"], below_three, doubling)
    results += add_loop(g, b"outer", ["zero", results[1]], below_three, nested)
    again.load(g.export())
    yield g.run(results, feeds), again.run(results, feeds)
    yield outcome(add_loop, g, None, ["zero", "x"], below_three, doubling)
    yield outcome(add_loop, g, b"short", ["zero", "x"], below_three, lambda g, i, x: [i])
    yield outcome(checked, "NewWhile", g.graph, None, 0, returns=Loop)
    call("AbortWhile", C.byref(checked("NewWhile", g.graph, *g.outputs(["x"]), returns=Loop)))


def gradients():
    g, feeds = with_operands(), {"x": np.float32([[2, 3]])}
    g.add("Mul", "y", g.add("Square", "square", "x"), "f")
    g.add("MatMul", "z", "square", "x", transpose_b=True)
    first = gradients_of(g, ["y", "z"], ["x", "f", "square"])
    weighted = gradients_of(g, ["y"], ["x"], ["square"], prefix="weighted")
    second = gradients_of(g, weighted, ["x"])
    yield g.run([*first, *weighted, *second], feeds), g.shape(first[0]), g.run(first, {"x": np.float32([[2, 3]] * 2)})
    yield outcome(gradients_of, g, ["y"], ["d"]), outcome(gradients_of, g, ["y"], ["x"], prefix="weighted")


def beyond_tensorflow():
    """Its own C API crashes on these gradients."""
    g = with_operands()
    results = add_loop(g, b"loop", ["zero", "x"], below_three, doubling)
    yield g.run(gradients_of(g, [g.add("Square", "square", results[1])], ["x"]), {"x": np.float32([[1, 2]])})
    g.add("VariableV2", "w", dtype=FLOAT, shape=(1, 2))
    g.run([], targets=[g.add("Assign", "start", "w", "f")])
    for name, source in ("direct", "w"), ("indirect", g.add("Identity", "read", "w")):
        (slope,) = gradients_of(g, [g.add("Square", f"loss_{name}", source)], ["w"])
        step = g.add("ApplyGradientDescent", name, "w", g.constant(f"rate_{name}", 0.25, "float32"), slope)
        yield g.run([step]), g.run([step])


def made_functions():
    body, g = with_operands(), with_operands()
    body.add("Placeholder", "In/put", dtype=INT32)
    body.add("Unique", "unique", body.add("AddV2", "sum", "In/put", "i", "^In/put"))
    chosen = c_array(Pointer, [body.output(each).operation for each in ("i", "sum", "unique")])

    def function(name, operations, inputs, outputs, names=None):
        ports = (*body.outputs(inputs)[::-1], *body.outputs(outputs)[::-1])
        return checked("GraphToFunction", body.graph, name, False, *operations, *ports, names, None, None)

    names = c_array(C.c_char_p, [b"a", b"b"])[0]
    made = function("made", chosen[::-1], ["In/put"], ["unique:1", "sum"], names)
    whole = function("whole", (-1, None), ["In/put", "x"], ["unique", "x"], names)
    yield outcome(function, "open", chosen[::-1], [], ["sum"])
    for each in (made, whole):
        message = filled("FunctionToFunctionDef", FunctionDef, each)
        yield [[arg.name, arg.type] for arg in message.signature.input_arg], len(message.node_def)
        data = message.SerializeToString()
        again = checked("FunctionImportFunctionDef", data, C.c_size_t(len(data)))
        checked("FunctionSetAttrValueProto", again, "_note", b"\x18\x05", C.c_size_t(2))
        yield filled("FunctionGetAttrValueProto", AttrValue, again, "_note").i
        checked("GraphCopyFunction", g.graph, again, None)
        call("DeleteFunction", again)
    yield sorted(filled("FunctionToFunctionDef", FunctionDef, made).ret.items())
    count = checked("GraphGetFunctions", g.graph, functions := (Pointer * 3)(), 3, returns=C.c_int)
    yield sorted(call("FunctionName", each, returns=C.c_char_p).decode() for each in functions[:count])
    g.add("made", "first", "i"), g.add("whole", "second", "i", "f")
    yield call("GraphNumFunctions", g.graph, returns=C.c_int), g.run(["first:0", "first:1", "second:0", "second:1"])


def lists_between_runs():
    g = with_operands()
    g.add("TensorListReserve", "empty", g.constant("shape", [2]), g.constant("three", 3), element_dtype=INT32)
    g.add("Placeholder", "given", dtype=VARIANT)
    g.add("TensorListPushBack", "longer", "given", "i")
    g.add("TensorListStack", "stack", "given", g.constant("any", -1), element_dtype=INT32)
    (items,) = g.run(["empty"])
    yield call("TensorType", items, returns=C.c_int), call("NumDims", items, returns=C.c_int)
    for _ in range(3):
        longer, stack = g.run(["longer", "stack"], {"given": items})
        call("DeleteTensor", items)
        items = longer
        yield stack
    yield g.run([g.add("TensorListLength", "length", "empty")], {"empty": items})
    g.add("Const", "kept", dtype=VARIANT, value=items)
    yield g.run([g.add("TensorListStack", "kept_stack", "kept", "any", element_dtype=INT32)])


def large_feeds():
    """They are not copied, and yet nothing may go on reading them."""
    g, tensor = Graph(), to_tensor(np.arange(50_000, dtype=np.float32))
    g.add(
        "Assign", "keep", g.add("VariableV2", "v", dtype=FLOAT, shape=(50_000,)), g.add("Placeholder", "x", dtype=FLOAT)
    )
    for _ in range(2):
        g.run([], {"x": tensor}, ["keep"])
    C.memset(call("TensorData", tensor), 0, 200_000)
    yield g.run([g.add("Max", "most", "v", g.constant("zero", 0))])


def large_results():
    """Those of machine code are not copied, and yet each stays as it was, and is the program's to change."""
    g, ones, kept = Graph(), np.ones(100_000, np.float32), []
    g.add("Assign", "start", g.add("VariableV2", "v", dtype=FLOAT, shape=(100_000,)), g.constant("c", ones, "float32"))
    g.run([], targets=["start"])
    fetch = g.outputs([g.add("Add", "more", g.add("AssignAdd", "up", "v", "c"), "c")])[0]
    for _ in range(2000):
        for compiler in set(threading.enumerate()) - {threading.current_thread()}:
            compiler.join()
        checked("SessionRun", g.session, None, None, None, 0, fetch, result := (Pointer * 1)(), 1, None, 0, None)
        if len(kept := [*kept, result[0]]) > 2:
            call("DeleteTensor", kept.pop(0))
    yield [call("TensorData", each).value % 64 for each in kept], sorted(set(from_tensor(kept[1])[2]))
    C.memset(call("TensorData", kept[0]), 0, 400_000)
    call("DeleteTensor", kept[0])
    yield g.run([g.add("Min", "least", "v", g.constant("zero", 0))])


if sys.argv[2:]:
    ending = Graph()
    ending.run([], targets=[ending.add("Abort", "end", exit_without_error=sys.argv[2] == "quietly")])

SERIES = (
    inferred_attrs, refused_operations, types_of_lists, feeds, seeded_draws, functions, versions, names_of_imports,
    mapped_imports, loops, variables, files, saved_models,
    attrs, neighbours, stated_shapes, whole_loops, gradients, made_functions, lists_between_runs, large_feeds,
    large_results,
)  # fmt: skip
OURS = [beyond_tensorflow] * (b"flowgraph" in call("Version", returns=C.c_char_p))
print(json.dumps({part.__name__: outcome(list, part()) for part in (*SERIES, *OURS)}))
