"""The protobuf messages of graphs, SavedModels and checkpoints, as far as they affect what is computed.

They live in a pool of their own, so that TensorFlow's may be in the same process. Other fields are skipped on reading.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from flowgraph.ir.errors import FileError

# Each DataType in the order of its number. Where it is an element type of ours, that follows the colon.
DATA_TYPES = [
    tuple(entry.partition(":")[::2])
    for entry in """INVALID FLOAT:float32 DOUBLE:float64 INT32:int32 UINT8:uint8 INT16:int16 INT8:int8 STRING:string
    COMPLEX64:complex64 INT64:int64 BOOL:bool QINT8 QUINT8 QINT32 BFLOAT16:bfloat16 QINT16 QUINT16 UINT16:uint16
    COMPLEX128:complex128 HALF:float16 RESOURCE VARIANT UINT32:uint32 UINT64:uint64 FLOAT8_E5M2 FLOAT8_E4M3FN
    FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN""".split()  # noqa: SIM905
]
# A type's number plus this is that of a reference to a variable of that type.
REFERENCE = 100

# A field is "number name type". `*` marks a repeated field, and `{}` a map from strings.
_MESSAGES = {
    "SavedModel": "1 saved_model_schema_version int64, 2 meta_graphs *MetaGraphDef",
    "MetaGraphDef": "1 meta_info_def MetaInfoDef, 2 graph_def GraphDef, 3 saver_def SaverDef, "
    "4 collection_def {}CollectionDef, 5 signature_def {}SignatureDef, 6 asset_file_def *AssetFileDef, "
    "7 object_graph_def SavedObjectGraph",
    "SavedObjectGraph": "1 nodes *SavedObject, 2 concrete_functions {}SavedConcreteFunction",
    "SavedObject": "1 children *ObjectReference, 5 asset SavedAsset, 6 function SavedFunction, "
    "9 constant SavedConstant",
    "ObjectReference": "1 node_id int32, 2 local_name string",
    "SavedAsset": "1 asset_file_def_index int32",
    "SavedFunction": "1 concrete_functions *string",
    "SavedConstant": "1 operation string",
    "SavedConcreteFunction": "2 bound_inputs *int32, 3 canonicalized_input_signature StructuredValue, "
    "4 output_signature StructuredValue",
    "StructuredValue": "33 tensor_spec_value TensorSpecProto, 51 list_value Values, 52 tuple_value Values, "
    "53 dict_value DictValue, 54 named_tuple_value NamedTupleValue",
    "TensorSpecProto": "2 shape TensorShapeProto",
    "Values": "1 values *StructuredValue",
    "DictValue": "1 fields {}StructuredValue",
    "NamedTupleValue": "2 values *PairValue",
    "PairValue": "1 key string, 2 value StructuredValue",
    "TrackableObjectGraph": "1 nodes *TrackableObject",
    "TrackableObject": "2 attributes *SerializedTensor",
    "SerializedTensor": "3 checkpoint_key string",
    "MetaInfoDef": "4 tags *string",
    "SaverDef": "1 filename_tensor_name string, 2 save_tensor_name string, 3 restore_op_name string",
    "CollectionDef": "1 node_list NodeList, 5 any_list AnyList",
    "NodeList": "1 value *string",
    "AnyList": "1 value *Packed",
    "Packed": "1 type_url string, 2 value bytes",
    "SignatureDef": "1 inputs {}TensorInfo, 2 outputs {}TensorInfo, 4 defaults {}TensorProto",
    "TensorInfo": "1 name string, 2 dtype DataType, 3 tensor_shape TensorShapeProto, 4 coo_sparse CooSparse, "
    "5 composite_tensor CompositeTensor",
    "CooSparse": "1 values_tensor_name string, 2 indices_tensor_name string, 3 dense_shape_tensor_name string",
    "CompositeTensor": "2 components *TensorInfo",
    "AssetFileDef": "1 tensor_info TensorInfo, 2 filename string",
    "Example": "1 features Features",
    "Features": "1 feature {}Feature",
    "Feature": "1 bytes_list BytesList, 2 float_list FloatList, 3 int64_list Int64List",
    "BytesList": "1 value *bytes",
    "FloatList": "1 value *float",
    "Int64List": "1 value *int64",
    "CheckpointState": "1 model_checkpoint_path string",
    "BundleHeaderProto": "1 num_shards int32, 2 endianness int32, 3 version VersionDef",
    "BundleEntryProto": "1 dtype DataType, 2 shape TensorShapeProto, 3 shard_id int32, 4 offset int64, 5 size int64, "
    "6 crc32c fixed32, 7 slices *TensorSliceProto",
    "TensorSliceProto": "1 extent *Extent",
    "Extent": "1 start int64, 2 length int64",
    "SavedTensorSlices": "1 meta SavedTensorSliceMeta, 2 data SavedSlice",
    "SavedTensorSliceMeta": "1 tensor *SavedSliceMeta, 2 versions VersionDef",
    "SavedSliceMeta": "1 name string, 2 shape TensorShapeProto, 3 type DataType, 4 slice *TensorSliceProto",
    "SavedSlice": "1 name string, 2 slice TensorSliceProto, 3 data TensorProto",
    "GraphDef": "1 node *NodeDef, 2 library FunctionDefLibrary, 3 version int32, 4 versions VersionDef",
    "VersionDef": "1 producer int32, 2 min_consumer int32, 3 bad_consumers *int32",
    "NodeDef": "1 name string, 2 op string, 3 input *string, 4 device string, 5 attr {}AttrValue",
    "AttrValue": "1 list ListValue, 2 s bytes, 3 i int64, 4 f float, 5 b bool, 6 type DataType, "
    "7 shape TensorShapeProto, 8 tensor TensorProto, 9 placeholder string, 10 func NameAttrList",
    "ListValue": "2 s *bytes, 3 i *int64, 4 f *float, 5 b *bool, 6 type *DataType, 7 shape *TensorShapeProto, "
    "8 tensor *TensorProto, 9 func *NameAttrList",
    "NameAttrList": "1 name string, 2 attr {}AttrValue",
    "TensorShapeProto": "2 dim *Dim, 3 unknown_rank bool",
    "Dim": "1 size int64, 2 name string",
    "TensorProto": "1 dtype DataType, 2 tensor_shape TensorShapeProto, 4 tensor_content bytes, 5 float_val *float, "
    "6 double_val *double, 7 int_val *int32, 8 string_val *bytes, 9 scomplex_val *float, 10 int64_val *int64, "
    "11 bool_val *bool, 12 dcomplex_val *double, 13 half_val *int32, 16 uint32_val *uint32, 17 uint64_val *uint64, "
    "15 variant_val *VariantTensorDataProto",
    "VariantTensorDataProto": "1 type_name string, 2 metadata bytes, 3 tensors *TensorProto",
    "FunctionDefLibrary": "1 function *FunctionDef",
    "FunctionDef": "1 signature OpDef, 3 node_def *NodeDef, 4 ret {}string, 5 attr {}AttrValue, 6 control_ret {}string",
    "OpDef": "1 name string, 2 input_arg *ArgDef, 3 output_arg *ArgDef, 17 is_stateful bool, 20 control_output *string",
    "ArgDef": "1 name string, 3 type DataType",
}
# The messages whose fields from some position on are a `oneof`, which tells a zero from nothing.
_CHOICES = {"AttrValue": 0, "Extent": 1, "Feature": 0}

_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(message: descriptor_pb2.DescriptorProto, number: int, name: str, type_: str) -> None:
    if type_.startswith("{}"):
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, 1, "key", "string")
        _add_field(entry, 2, "value", type_.removeprefix("{}"))
        type_ = f"*{entry.name}"
    label = _Field.LABEL_REPEATED if type_.startswith("*") else _Field.LABEL_OPTIONAL
    field, type_ = message.field.add(name=name, number=number, label=label), type_.removeprefix("*")
    if type_.islower():
        field.type = _Field.Type.Value(f"TYPE_{type_.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_ENUM if type_ == "DataType" else _Field.TYPE_MESSAGE, type_


def _declare() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="graphdef.proto", package="tensorflow", syntax="proto3")
    enum = file.enum_type.add(name="DataType")
    for number, (name, _) in enumerate(DATA_TYPES):
        enum.value.add(name=f"DT_{name}", number=number)
        enum.value.add(name=f"DT_{name}_REF", number=REFERENCE + number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number_text, field, type_ in map(str.split, fields.split(",")):
            _add_field(message, int(number_text), field, type_)
        if name in _CHOICES:
            message.oneof_decl.add(name="value")
            for each in message.field[_CHOICES[name] :]:
                each.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _declare()


def parsed(kind: Any, data: bytes, *, text: bool) -> Any:
    """The message in a file, which is binary or, with `text`, in protobuf's text format."""
    try:
        if text:
            return text_format.Parse(data.decode("utf-8-sig"), kind(), allow_unknown_field=True)
        return kind.FromString(data)
    except UnicodeDecodeError:
        raise FileError("it is not UTF-8 text. Save it as UTF-8 or, if it is binary, rename it to .pb.") from None
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise FileError(f"it is not a text {kind.__name__}: {error!s:.300}") from None
    except DecodeError:
        raise FileError(f"it is cut short, damaged, or not a {kind.__name__}. Copy or download it again.") from None


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"tensorflow.{name}"))


AssetFileDef = _message_class("AssetFileDef")
BundleEntryProto = _message_class("BundleEntryProto")
BundleHeaderProto = _message_class("BundleHeaderProto")
CheckpointState = _message_class("CheckpointState")
Example = _message_class("Example")
MetaGraphDef = _message_class("MetaGraphDef")
SavedModel = _message_class("SavedModel")
SavedTensorSlices = _message_class("SavedTensorSlices")
AttrValue = _message_class("AttrValue")
FunctionDef = _message_class("FunctionDef")
TrackableObjectGraph = _message_class("TrackableObjectGraph")
TensorShapeProto = _message_class("TensorShapeProto")
GraphDef = _message_class("GraphDef")
NodeDef = _message_class("NodeDef")
