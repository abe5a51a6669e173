"""Writes docs/ops.md from the registry."""

from itertools import groupby
from pathlib import Path
from textwrap import fill

from flowgraph.autodiff.backward import has_rule
from flowgraph.ir.op import Trait
from flowgraph.ops import VERSIONS, Op, Parameter, all_ops
from flowgraph.ops.registry import find

INTRODUCTION = """\
# Ops

`python scripts/ops_table.py` generates this page from the registry.

Each table shows the current form of an op, which is the one that `b.op(name, *inputs, **attributes)` takes and that a
graph holds. A model may use any listed version; an older one becomes the current form as it is loaded. `x?` is
optional, `x...` is variadic, and a bold attribute is required. `flowgraph.ops.lookup(name, domain).schema` has the
dtypes, defaults and description. [Custom ops](custom-ops.md) shows how to add your own.

ONNX's If, Loop, Scan and SequenceMap are not listed, because loading turns them into the control-flow primitives.
Of onnxruntime's own `com.microsoft` ops, those listed are built in. All but Tokenizer are exported as standard ops.
As in onnxruntime, a file may have ImageScaler, LayerNormalization and SimplifiedLayerNormalization at any opset.

| Op | Behaviour to know |
| --- | --- |
| Attention (`com.microsoft`), QAttention | `do_rotary`, a shared past buffer, and masks of rank 4 are refused. |
| AveragePool | With `count_include_pad`, what `ceil_mode` reads past the padding counts only if there are dilations. |
| Cast | A float becomes a string of 8 significant digits, as in onnxruntime. |
| DequantizePacked | The GGUF formats that need a grid codebook (`iq1_*`, `iq2_*`, `iq3_*`) are refused. |
| Div, Mod | Integer division by zero is an error. |
| DynamicQuantizeLSTM | The hidden state stays a float. onnxruntime rounds it to 8 bits before each step. |
| GroupQueryAttention | Quantised or sliding caches, `causal=0`, `qk_output` and inputs past `head_sink` are refused. |
| LSTM, GRU, RNN | A NaN spreads, as in PyTorch, where onnxruntime may give numbers. A row of length 0 ends in zeros. |
| MatMulInteger and its kin | Sums are exact on every CPU. onnxruntime's can saturate on a CPU without VNNI. |
| MatMulNBits | Weights have 2, 4 or 8 bits. Given `g_idx`, onnxruntime ignores packed zero points. |
| MultiHeadAttention | Packed inputs, a shared buffer for the past, and the output `qk` are refused. |
| MultiHeadAttention | With `unidirectional` and more new keys than queries, onnxruntime's last query sees them all. |
| Normalizer | `MAX` divides by the largest magnitude, as scikit-learn does. onnxruntime takes the signed maximum. |
| OneHot | Before opset 11 a negative index selects nothing, as specified. onnxruntime counts it from the back. |
| QLinear ops | A value within rounding of a tie can end one step from onnxruntime's. |
| Random ops | A `seed` fixes the series of draws of a session. The numbers differ from other runtimes'. |
| ReduceMean | The mean of nothing is 0, as in onnxruntime. |
| Resize | Positions are exact. onnxruntime's are float32, so `nearest` can be a pixel off there. |
| Resize | Interpolated integers are rounded. onnxruntime truncates them in the linear mode. |
| Resize | In opset 10, `nearest` rounds down in files from PyTorch and tf2onnx. In others, up when shrinking. |
| Slice | Going backwards, an end of 2³¹ - 1 or 2⁶³ - 1 takes nothing, as specified. onnxruntime goes to the front. |
| SplitToSequence | `keepdims=0` also applies with a scalar `split`, as in onnxruntime. |
| Squeeze | An empty list of axes removes none. onnxruntime removes every axis of length 1. |
| STFT | A real signal may lack its last axis, as in onnxruntime. |
| StringNormalizer | `locale` is ignored. Case changes follow Unicode, letter by letter. |
| SVMClassifier | With two classes and raw scores, the first column is scikit-learn's `decision_function`. |
| Tokenizer | A match shorter than `mincharnum` is skipped whole. onnxruntime searches again inside it. |
| TreeEnsemble | `post_transform` 1 is softmax and 2 is logistic, as specified. onnxruntime swaps them. |
| Trees, linear models, SVMs | `post_transform` also applies to one column of scores. onnxruntime mostly skips it. |
| TreeEnsembleClassifier | The label is the listed class with the highest score. With two, onnxruntime's may not be. |
| TreeEnsembleClassifier | Votes for only one of two classes are the second class's probability or margin. |
| TreeEnsembleRegressor | All votes count, but a leaf that repeats its own id, as skl2onnx writes it, gives it once. |
| TreeEnsembleRegressor | A target that no leaf votes for has its base value. onnxruntime gives 0. |
"""
WITHOUT_DERIVATIVE = "Of the ops from floats to floats, a [gradient](gradients.md) cannot pass through these: "
MARKS = {"single": "", "optional": "?", "variadic": "..."}


def listed(parameters: tuple[Parameter, ...]) -> str:
    return ", ".join(each.name + MARKS[each.arity] for each in parameters)


def row(op: Op) -> str:
    oldest, newest = VERSIONS.get(op.domain, (op.since, op.since))
    versions = {found.since for opset in range(oldest, newest + 1) if (found := find(op.name, op.domain, opset))}
    notes = " (deprecated)" * op.schema.deprecated + " (not deterministic)" * (not op.deterministic)
    attributes = [f"**{name}**" if each.required else name for name, each in sorted(op.schema.attributes.items())]
    cells = [
        op.name + notes,
        ", ".join(map(str, sorted(versions))),
        listed(op.schema.inputs),
        listed(op.schema.outputs),
        ", ".join(attributes),
    ]
    return f"| {' | '.join(cells)} |"


def may_be_floats(op: Op, parameters: tuple[Parameter, ...]) -> bool:
    return any("float" in outline for each in parameters for outline in op.schema.constraints.get(each.variable, ()))


def lacks_derivative(op: Op) -> bool:
    is_on_floats = may_be_floats(op, op.schema.inputs) and may_be_floats(op, op.schema.outputs)
    return is_on_floats and not (has_rule(op) or op.decomposition or op.body or Trait.FORWARDS in op.traits)


def page() -> str:
    lines = [INTRODUCTION]
    for domain, ops in groupby((op for op in all_ops() if op.remake is None), lambda op: op.domain):
        lines += [f"## {domain or 'Default domain (ai.onnx)'}\n"]
        lines += ["| Op | Versions | Inputs | Outputs | Attributes |", "| --- " * 5 + "|", *map(row, ops), ""]
    lacking = [op.name for op in all_ops() if op.remake is None and lacks_derivative(op)]
    lines += ["## Without a derivative\n", fill(WITHOUT_DERIVATIVE + ", ".join(lacking) + ".", 120), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/ops.md").write_text(page(), "utf-8")
