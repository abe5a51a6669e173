"""Uses of the ops that models and numerical programs hold, to differentiate."""

import numpy as np


class Input:
    """A float input of a shape, with elements from `low` to `high`, plus `offset`."""

    def __init__(self, *shape, low=-2.0, high=2.0, offset=0):
        self.shape, self.low, self.high, self.offset = shape, low, high, offset

    def draw(self, chance):
        return chance.uniform(self.low, self.high, self.shape) + self.offset


class Pieces(Input):
    """An input that is given as the sequence of its rows."""


def small(*shape):
    return Input(*shape, low=-0.6, high=0.6)


def recurrent(gates, passes):
    return [small(3, 2, 2), small(passes, gates * 2, 2), small(passes, gates * 2, 2), small(passes, gates * 4)]


LINE, IMAGE, TABLE, CHANNELS = Input(2, 2, 7), Input(2, 2, 5, 4), Input(2, 3), Input(2)
MATRICES = Input(2, 3, 3, low=-0.5, high=0.5, offset=2 * np.eye(3))
LENGTHS, LABELS = np.int32([3, 1]), np.array([[0, 1, 1, 0, 1, 1, 1], [1, 0, 0, 0, 1, 1, 0]])
RESIZING = {"coordinate_transformation_mode": "align_corners"}
REGIONS = Input(2, 4, low=0, high=0.4, offset=np.array([[0, 0, 2.5, 4], [1, 1, 2, 2]]))
ML = "ai.onnx.ml."

# An op, its inputs, and its attributes.
CASES = [
    ("Conv", [LINE, small(3, 2, 3), Input(3)], {"pads": [3, 0], "strides": [2]}),
    ("Conv", [IMAGE, small(4, 1, 2, 2)], {"group": 2, "dilations": [2, 1], "strides": [1, 3], "pads": [0, 1, 1, 0]}),
    ("Conv", [small(1, 2, 3, 4, 3), small(1, 2, 2, 3, 1)], {"auto_pad": "SAME_LOWER", "strides": [2, 1, 2]}),
    ("Conv", [Input(1, 1, 2), small(1, 1, 3)], {}),
    ("ConvTranspose", [LINE, small(2, 3, 2), Input(3)], {"pads": [1, 0], "strides": [3], "output_padding": [2]}),
    ("ConvTranspose", [IMAGE, small(2, 2, 2, 3)], {"group": 2, "dilations": [2, 1], "output_shape": [6, 5]}),
    ("ConvTranspose", [small(1, 1, 2, 2, 2), small(1, 2, 3, 1, 2)], {"auto_pad": "SAME_UPPER", "strides": [2, 1, 2]}),
    ("Col2Im", [Input(1, 8, 6), [3, 4], [2, 2]], {"pads": [0, 1, 0, 1], "strides": [1, 2]}),
    ("CausalConvWithState", [LINE, small(2, 1, 3), CHANNELS, Input(2, 2, 2)], {"activation": "silu", "outputs": 2}),
    ("DeformConv", [small(1, 2, 3, 3), small(2, 1, 2, 2), small(1, 16, 2, 2), CHANNELS, small(1, 8, 2, 2)],
     {"group": 2, "offset_group": 2}),
    ("MaxPool", [IMAGE], {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 0, 1], "ceil_mode": 1}),
    ("MaxPool", [LINE], {"kernel_shape": [2], "dilations": [2], "storage_order": 1, "outputs": 2}),
    ("AveragePool", [IMAGE], {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 0, 1], "ceil_mode": 1}),
    ("AveragePool", [LINE], {"kernel_shape": [3], "auto_pad": "SAME_UPPER", "count_include_pad": 1}),
    ("LpPool", [LINE], {"kernel_shape": [2], "p": 3, "strides": [3]}),
    ("MaxUnpool", [Input(1, 1, 3), [[[1, 1, 3]]]], {"kernel_shape": [2]}),
    *((f"Global{op}Pool", [IMAGE], {}) for op in ("Average", "Max", "Lp")),
    ("LayerNormalization", [LINE, Input(7), Input(7)], {}),
    ("LayerNormalization", [LINE, Input(2, 7)], {"axis": 1}),
    ("RMSNormalization", [TABLE, Input(3)], {}),
    ("GroupNormalization", [Input(2, 4, 3), Input(4), Input(4)], {"num_groups": 2}),
    ("InstanceNormalization", [IMAGE, CHANNELS, CHANNELS], {}),
    ("BatchNormalization", [LINE, *[CHANNELS] * 3, Input(2, low=0.5)], {}),
    ("BatchNormalization", [LINE, *[CHANNELS] * 4], {"training_mode": 1, "outputs": 3}),
    *(("LpNormalization", [TABLE], {"p": p}) for p in (1, 2)),
    ("MeanVarianceNormalization", [IMAGE], {}),
    ("LRN", [Input(1, 5, 2, 1)], {"size": 3, "alpha": 0.5}),
    *((op, [TABLE, TABLE], {}) for op in ("GeGLU", "SwiGLU")),
    ("Dropout", [TABLE, 0.5, False], {"outputs": 2}),
    ("NegativeLogLikelihoodLoss", [LINE, LABELS, Input(2, low=0.5)], {}),
    ("SoftmaxCrossEntropyLoss", [LINE, LABELS], {"ignore_index": 0, "reduction": "none", "outputs": 2}),
    ("Resize", [IMAGE, None, np.float32([1, 1, 2, 0.6])], {}),
    ("Resize", [IMAGE, None, np.float32([1, 1, 1.1, 1.5])], {"mode": "linear"}),
    ("Resize", [IMAGE, None, None, [7, 3]], {"mode": "cubic", "axes": [2, 3], "exclude_outside": 1, **RESIZING}),
    ("Resize", [Input(2, 17), None, None, [2, 5]], {"mode": "linear", "antialias": 1}),
    ("Resize", [Input(4, 5), np.float32([0.2, -0.2, 0.9, 0.7]), None, [3, 6]],
     {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}),
    ("GridSample", [IMAGE, Input(2, 2, 3, 2, low=-1.3, high=1.3)], {}),
    ("GridSample", [LINE, Input(2, 3, 1)], {"mode": "cubic", "padding_mode": "reflection", "align_corners": 1}),
    ("AffineGrid", [Input(2, 2, 3), [2, 1, 3, 2]], {}),
    *(("RoiAlign", [IMAGE, REGIONS, [1, 0]], {"mode": mode, "output_height": 2}) for mode in ("avg", "max")),
    *(("Pad", [TABLE, [1, 2, 0, -1]], {"mode": mode}) for mode in ("edge", "wrap")),
    ("CenterCropPad", [TABLE, [5, 2]], {}),
    ("RNN", recurrent(1, 1)[:3], {"hidden_size": 2, "direction": "reverse", "activations": ["Softsign"], "clip": 0.3}),
    ("GRU", [*recurrent(3, 1), LENGTHS], {"hidden_size": 2, "outputs": 2}),
    ("GRU", [*recurrent(3, 1), None, small(3, 1, 2)], {"hidden_size": 2, "linear_before_reset": 1, "layout": 1}),
    ("LSTM", [*recurrent(4, 2), LENGTHS, small(2, 2, 2), small(2, 2, 2), small(2, 6)],
     {"hidden_size": 2, "direction": "bidirectional", "outputs": 3}),
    ("Attention", [Input(1, 4, 2, 2), Input(1, 2, 3, 2), Input(1, 2, 3, 3), Input(2, 4), Input(1, 2, 1, 2),
                   Input(1, 2, 1, 3)], {"is_causal": 1, "softcap": 2.0, "outputs": 4}),
    ("Attention", [Input(2, 2, 4), Input(2, 3, 4), Input(2, 3, 2), np.array([[True, False, True], [False] * 3])],
     {"q_num_heads": 2, "kv_num_heads": 2, "scale": 0.3}),
    ("Attention", [Input(2, 1, 2, 2), Input(2, 1, 4, 2), Input(2, 1, 4, 1), None, None, None, [3, 4]],
     {"left_window_size": 1, "right_window_size": 0}),
    ("LinearAttention", [small(1, 3, 4), *[small(1, 3, 2)] * 2, small(1, 1, 2, 2), small(1, 3, 2), small(1, 3, 1)],
     {"q_num_heads": 2, "kv_num_heads": 1, "outputs": 2}),
    ("RotaryEmbedding", [Input(1, 2, 2, 6), Input(3, 2), Input(3, 2), [[2, 0]]], {"rotary_embedding_dim": 4}),
    ("RotaryEmbedding", [Input(1, 2, 8), Input(1, 2, 2), Input(1, 2, 2)], {"interleaved": 1, "num_heads": 2}),
    ("GroupedMatMul", [TABLE, Input(3, 3, 2), [[2, 0], [2, 1]], Input(3, 2)], {}),
    *(("ScatterElements", [TABLE, [[2, 2], [0, -1]], Input(2, 2)], {"axis": 1, "reduction": how})
      for how in ("mul", "max", "mean")),
    *(("ScatterND", [TABLE, [[1], [1]], TABLE], {"reduction": how}) for how in ("none", "mul", "min")),
    ("TensorScatter", [Input(2, 3, 2), Input(2, 2, 2), [2, 0]], {"mode": "circular"}),
    ("Unique", [TABLE], {}),
    ("OneHot", [[2, 0], 3, Input(2)], {}),
    ("CumProd", [TABLE, 1], {"exclusive": 1, "reverse": 1}),
    ("CumProd", [LINE, -2], {}),
    ("LogCumSumExp", [TABLE], {"axis": 1}),
    ("Einsum", [MATRICES, TABLE], {"equation": "bii,bj->ij"}),
    ("Einsum", [Input(3, 1, 3), Input(2, 3)], {"equation": "i...i,...j->j..."}),
    ("flowgraph.Solve", [MATRICES, Input(3, 2)], {}),
    *(("flowgraph.SolveTriangle", [MATRICES, Input(2, 3, 1)], {"upper": upper}) for upper in (0, 1)),
    ("flowgraph.Cholesky", [MATRICES], {}),
    ("Det", [MATRICES], {}),
    ("DFT", [Input(2, 5, 1), 6], {"onesided": 1}),
    ("DFT", [Input(4, 2, 2), 3, 0], {"inverse": 1}),
    *(("DFT", [Input(1, 3, 2), size], {"inverse": 1, "onesided": 1}) for size in (4, 7)),
    ("STFT", [Input(1, 9, 1), 2, Input(4)], {}),
    ("SplitToSequence", [LINE, [3, 4]], {"axis": -1}),
    ("SplitToSequence", [TABLE], {"keepdims": 0}),
    ("SequenceConstruct", [TABLE, Input(1, 2)], {}),
    ("SequenceAt", [Pieces(3, 2), -2], {}),
    *((op, [Pieces(3, 2), *rest], {}) for op, rest in [
        ("SequenceInsert", [Input(1, 3)]), ("SequenceInsert", [Input(1, 3), -2]),
        ("SequenceErase", []), ("SequenceErase", [1]),
    ]),
    *(("ConcatFromSequence", [Pieces(3, 2)], {"axis": -1, "new_axis": new}) for new in (0, 1)),
    (ML + "Scaler", [TABLE], {"offset": [1.0], "scale": [1.0, 2.0, 0.5]}),
    (ML + "Imputer", [TABLE], {"imputed_value_floats": [1.0], "replaced_value_float": np.nan}),
    *((ML + "Normalizer", [TABLE], {"norm": norm}) for norm in ("MAX", "L2")),
    (ML + "ArrayFeatureExtractor", [TABLE, [2, 2]], {}),
    (ML + "FeatureVectorizer", [TABLE, TABLE], {"inputdimensions": [2, 4]}),
    (ML + "LinearRegressor", [TABLE], {"coefficients": [1.0, 0.5, -1.0], "intercepts": [1.0]}),
    (ML + "LinearClassifier", [TABLE],
     {"coefficients": [1.0, 0.5, -1.0], "intercepts": [1.0], "classlabels_ints": [0, 1], "post_transform": "LOGISTIC"}),
]  # fmt: skip
