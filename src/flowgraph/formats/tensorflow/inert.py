"""The attrs that a translation may leave unread. A node with any other unread attr is refused."""

from __future__ import annotations

from collections.abc import Iterable

# These repeat the types and the number of a node's inputs.
OF_INPUTS = frozenset(
    """N T U TI Ta Tb Tk Index SrcT T_threshold Taxis Tblock_shape Tcond Tcrops Tdim Tidx Tin Tindex Tindices Tlabels
    Tlen Tmultiples Tnumsegments Toutput_types Tpaddings Tparams Tperm Tsegmentids Tshape Tshift element_dtype
    shape_type PARAMS_RAGGED_RANK RAGGED_RANK Tdense Tkey Tseed Tsplits Tval num_row_partition_tensors""".split()  # noqa: SIM905
)

_CONVOLUTIONS = "Conv2D Conv2DBackpropInput Conv2DBackpropFilter"
_BRANCHES_AND_LOOPS = "If StatelessIf Case StatelessCase While StatelessWhile"

# Ops, and those of their attrs that change no value.
_ROWS = [
    # They repeat a type or a shape that follows from something else.
    ("Const HostConst PlaceholderWithDefault TensorArrayConcatV3", "dtype"),
    ("Fill", "index_type"),
    ("RandomUniformInt", "Tout"),
    ("Stack StackV2", "elem_type"),
    ("AccumulateNV2 ParallelConcat", "shape"),
    (f"{_BRANCHES_AND_LOOPS} OptionalGetValue", "output_shapes"),
    # They say where or how to compute.
    (_CONVOLUTIONS, "use_cudnn_on_gpu"),
    ("MatMul", "grad_a grad_b"),
    ("BatchMatMul BatchMatMulV2 BatchMatMulV3", "grad_x grad_y"),
    ("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", "sparse_gradient"),
    ("PartitionedCall StatefulPartitionedCall", "config config_proto executor_type"),
    ("StackPush StackPushV2", "swap_memory"),
    # They are names and messages.
    ("Stack StackV2", "stack_name"),
    ("TensorArrayV3", "tensor_array_name"),
    ("TensorArrayGradV3", "source"),
    ("Assert Print", "summarize"),
    ("Print", "first_n message"),
    ("PrintV2", "end output_stream"),
    ("PreventGradient", "message"),
    ("Copy CopyHost", "tensor_name debug_ops_spec"),
    # They let TensorFlow reject a use that has only one possible result.
    ("Gather SparseToDense DenseToDenseSetOperation", "validate_indices"),
    ("TensorArrayV3", "clear_after_read identical_element_shapes"),
    # They let TensorFlow accept a damaged file, which is an error here.
    ("DecodeJpeg", "try_recover_truncated acceptable_fraction"),
    # If it is false, any values will do.
    ("Empty", "init"),
]
INERT = frozenset((op, attr) for ops, attrs in _ROWS for op in ops.split() for attr in attrs.split())


def significant(op: str, attrs: Iterable[str]) -> list[str]:
    """Those of a node's attrs that may change its results. One that starts with `_` is a hint."""
    return sorted(name for name in attrs if not (name.startswith("_") or name in OF_INPUTS or (op, name) in INERT))
