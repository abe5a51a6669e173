import numpy as np
import onnx
from nn_cases import TRANSFORMS, assert_refused, combinations, each, normal, run_op
from onnx import TensorProto, helper
from oracle import assert_model_matches, assert_op_matches, load, one_node_model

ML = {"domain": "ai.onnx.ml", "opset": 1}
X = normal(30, 4)
WORDS = np.array([["b", "", "zebra"], ["a", "é", "b"]], object)
KERNELS = combinations(kernel_type=["LINEAR", "POLY", "RBF", "SIGMOID"], kernel_params=[[0.3, 0.5, 3.0]])


def numbers(count):
    return normal(count).tolist()


@each("transform", TRANSFORMS)
@each("columns", [2, 3])
def test_linear_models(transform, columns):
    model = {"coefficients": numbers(4 * columns), "intercepts": numbers(columns), "post_transform": transform, **ML}
    assert_op_matches("LinearRegressor", [X], targets=columns, **model)
    assert_op_matches("LinearClassifier", [X], outputs=2, classlabels_ints=[9, 4, 6][:columns], **model)
    labels = ["x", "y", "z"][:columns]
    assert_op_matches("LinearClassifier", [np.int64(X[0] * 3)], outputs=2, classlabels_strings=labels, **model)


@each("transform", TRANSFORMS)
def test_one_column_of_scores_is_transformed(transform):
    """onnxruntime leaves out most of these transforms, and gives labels that its scores contradict."""
    model = {"coefficients": numbers(4), "post_transform": transform, **ML}
    margin, function = X @ normal(4)[:, None] + 0.2, TRANSFORMS[transform]
    for op, offset in [("LinearRegressor", "intercepts"), ("SVMRegressor", "rho")]:
        np.testing.assert_allclose(run_op(op, [X], **model, **{offset: [0.2]})[0], function(margin), atol=1e-6)
    labels, scores = run_op("LinearClassifier", [X], outputs=2, classlabels_ints=[0, 1], intercepts=[0.2], **model)
    np.testing.assert_allclose(scores, function(np.hstack([-margin, margin])), atol=1e-6)
    np.testing.assert_array_equal(labels, scores.argmax(1))


@each("transform", ["LOGISTIC", "SOFTMAX"])
def test_transformed_decisions_between_two_classes_favour_the_label(transform):
    model = {"vectors_per_class": [1, 1], "support_vectors": numbers(8), "coefficients": [1.0, -1.0], "rho": [0.0]}
    model |= {"classlabels_ints": [0, 1], "post_transform": transform, "outputs": 2, **ML}
    labels, scores = run_op("SVMClassifier", [X], **model)
    margin = X @ (normal(8)[:4] - normal(8)[4:])
    np.testing.assert_allclose(scores, TRANSFORMS[transform](np.stack([margin, -margin], 1)), atol=1e-6)
    np.testing.assert_array_equal(labels, scores.argmax(1))


@each("kernel", KERNELS)
@each("case", [(2, "NONE"), (2, "probabilities"), (3, "NONE"), (3, "LOGISTIC"), (5, "SOFTMAX"), (5, "probabilities")])
def test_support_vector_classifier(kernel, case):
    classes, scores = case
    counts, pairs = [2, 3, 1, 2, 2][:classes], classes * (classes - 1) // 2
    model = {"vectors_per_class": counts, "support_vectors": numbers(4 * sum(counts)), "rho": numbers(pairs), **kernel}
    model |= {"coefficients": numbers((classes - 1) * sum(counts)), "classlabels_ints": range(3, 3 + classes)}
    platt = {"prob_a": [-1.5] * pairs, "prob_b": numbers(pairs)}
    model |= platt if scores == "probabilities" else {"post_transform": scores}
    assert_op_matches("SVMClassifier", [X], outputs=2, atol=2e-5, **ML, **model)


def test_a_label_near_the_boundary_is_that_of_the_nearer_support_vector():
    vectors = np.float32([[1000, 1000], [1001, 1000]])
    rows = np.float32([[1000.5 + step / 2**14, 1003] for step in (-2, -1, 1, 2)])
    model = {"vectors_per_class": [1, 1], "support_vectors": vectors.ravel().tolist(), "coefficients": [1.0, -1.0]}
    model |= {"rho": [0.0], "kernel_type": "RBF", "kernel_params": [1e-4, 0.0, 0.0], "classlabels_ints": [0, 1]}
    assert run_op("SVMClassifier", [rows], outputs=2, **ML, **model)[0].tolist() == [0, 0, 1, 1]


@each("labels", [["a", "b"], ["a", "b", "c"]])
@each("change", [np.abs, np.negative])
def test_support_vector_classifier_without_vectors(labels, change):
    model = {"coefficients": change(normal(4 * len(labels))).tolist(), "rho": [0.2], "kernel_params": [0.0] * 3}
    chosen, scores = run_op("SVMClassifier", [X], outputs=2, classlabels_strings=labels, **ML, **model)
    np.testing.assert_allclose(scores, X @ np.reshape(model["coefficients"], (-1, 4)).T + 0.2, atol=1e-6)
    np.testing.assert_array_equal(chosen, np.take(labels, scores.argmax(1)))


@each("kernel", KERNELS)
@each("one_class", [0, 1])
def test_support_vector_regressor(kernel, one_class):
    model = {"coefficients": numbers(4), "rho": [0.2], "one_class": one_class, "atol": 1e-5, **kernel, **ML}
    assert_op_matches("SVMRegressor", [X], n_supports=4, support_vectors=numbers(16), **model)
    assert_op_matches("SVMRegressor", [X], **model)


@each("dtype", [np.float32, np.float64, np.int64, np.int32])
def test_numeric_features(dtype):
    x = (X * 2).astype(dtype)
    assert_op_matches("Scaler", [x], offset=numbers(4), scale=[1.0, 2, 3, 4], **ML)
    assert_op_matches("Scaler", [x], offset=[1.0], scale=[0.5], **ML)
    assert_op_matches("FeatureVectorizer", [x, x[:, :1], x], inputdimensions=[4, 2, 3], **ML)
    assert_op_matches("ArrayFeatureExtractor", [x, np.array([[3, 0], [1, 1]])], **ML)
    assert_op_matches("ArrayFeatureExtractor", [x[0], np.array([2])], **ML)
    for norm in ("L1", "L2"):
        assert_op_matches("Normalizer", [np.vstack([x, 0 * x[:1]])], norm=norm, **ML)


def test_normalizer_divides_by_a_magnitude():
    """As scikit-learn does. onnxruntime divides by the signed maximum."""
    (y,) = run_op("Normalizer", [np.float32([[1, -4], [-1, -2], [0, 0]])], norm="MAX", **ML)
    assert y.tolist() == [[0.25, -1], [-0.5, -1], [0, 0]]
    np.testing.assert_allclose(run_op("Normalizer", [np.float32([3e30, 4e30])], norm="L2", **ML)[0], [0.6, 0.8], 1e-6)


def test_imputer_and_binarizer():
    gaps = np.where(X > 0.5, np.nan, X)
    assert_op_matches("Imputer", [gaps], imputed_value_floats=numbers(4), replaced_value_float=np.nan, **ML)
    assert_op_matches("Imputer", [gaps.round()], imputed_value_floats=[7.0], **ML)
    assert_op_matches("Imputer", [np.int64(X)], imputed_value_int64s=[5, 6, 7, 8], replaced_value_int64=-1, **ML)
    assert_op_matches("Binarizer", [X.round()], threshold=1.0, **ML)


def test_one_hot_encoder():
    assert_op_matches("OneHotEncoder", [WORDS], cats_strings=["é", "b", "a"], **ML)
    for dtype in (np.float32, np.int64):
        assert_op_matches("OneHotEncoder", [(X * 2).astype(dtype)], cats_int64s=[2, -1, 0], **ML)


@each("x", [WORDS, np.array([[2, 0], [5, -1]])])
def test_conversions_in_both_directions(x):
    default = {"default_int64": 8} if x.dtype == object else {"default_string": "?"}
    assert_op_matches("CategoryMapper", [x], cats_strings=["b", "a"], cats_int64s=[5, 2], **default, **ML)
    assert_op_matches("LabelEncoder", [x], classes_strings=["b", "é", "a"], **default, **ML)


LISTS = {"strings": ["b", "a", "é"], "int64s": [5, -1, 0], "floats": [0.1, -2.0, 0.0]}


@each("case", combinations(keys=LISTS, values=LISTS, opset=[2, 4]))
def test_label_encoder(case):
    x = {"strings": WORDS, "int64s": np.array([0, 5, 3]), "floats": np.float32([0.1, -0.0, 3, np.nan])}[case["keys"]]
    lists = {f"{side}_{case[side]}": LISTS[case[side]] for side in ("keys", "values")}
    assert_op_matches("LabelEncoder", [x], domain="ai.onnx.ml", opset=case["opset"], **lists)


def test_label_encoder_of_tensors():
    lists = {"keys_tensor": np.array([np.nan, 0.1]), "values_tensor": np.array([3, 4]), "default_tensor": np.array([9])}
    assert_op_matches("LabelEncoder", [np.array([0.1, np.nan, 1])], domain="ai.onnx.ml", opset=4, **lists)


def test_the_last_of_equal_keys_wins():
    (y,) = run_op("LabelEncoder", [np.array(1)], 4, domain="ai.onnx.ml", keys_int64s=[1, 1], values_strings=["a", "b"])
    assert (y.shape, y.dtype, y.item()) == ((), object, "b")


@each("case", [("int64", {"classlabels_int64s": [4, 3, 2, 1]}), ("string", {"classlabels_strings": list("abcd")})])
def test_zip_map(case):
    key, labels = case
    model, feeds = one_node_model("ZipMap", [X], **labels, **ML)
    assert_model_matches(model, feeds)
    assert str(load(model).outputs[0].type) == f"sequence<map<{key}, float32>>"


def check_on_map(op, mapping, key, element, **attributes):
    type_ = helper.make_map_type_proto(key, helper.make_tensor_type_proto(element, []))
    node = helper.make_node(op, ["x"], ["y"], domain="ai.onnx.ml", **attributes)
    graph = helper.make_graph([node], op, [helper.make_value_info("x", type_)], [onnx.ValueInfoProto(name="y")])
    opsets = [helper.make_opsetid("ai.onnx.ml", 1)]
    assert_model_matches(helper.make_model(graph, opset_imports=opsets, ir_version=10), {"x": mapping})


def test_dict_vectorizer():
    words = {"string_vocabulary": ["a", "b", "c"]}
    check_on_map("DictVectorizer", {"c": 1.5, "a": 2.0, "?": 3.0}, TensorProto.STRING, TensorProto.FLOAT, **words)
    check_on_map("DictVectorizer", {3: 1.5}, TensorProto.INT64, TensorProto.FLOAT, int64_vocabulary=[3, 1])


@each("attributes", combinations(cast_to=["TO_FLOAT", "TO_INT64", "TO_STRING"], map_form=["DENSE", "SPARSE"]))
def test_cast_map(attributes):
    check_on_map("CastMap", {3: 1.5, 0: -2.25, 9: 4.0}, TensorProto.INT64, TensorProto.FLOAT, max_map=5, **attributes)


def test_bad_input_is_named():
    assert_refused("'' is not one of the categories", "OneHotEncoder", [WORDS], cats_strings=["b"], zeros=0, **ML)
    assert_refused("input is string, but the keys are int64", "OneHotEncoder", [WORDS], cats_int64s=[1], **ML)
    assert_refused("3 features, but a row has 4", "LinearRegressor", [X], coefficients=numbers(3), **ML)
    assert_refused("one for each feature", "Scaler", [X], offset=numbers(3), scale=numbers(3), **ML)
    assert_refused("2 labels, but a row has 4", "ZipMap", [X], classlabels_int64s=[0, 1], **ML)


@each("rule", [{"tokenexp": r"\w|[\wé]+"}, {"separators": [" ", "(,|;)+"]}, {"separators": [""], "mincharnum": 1}])
@each("attributes", combinations(mark=[0, 1], mincharnum=[1, 2]))
def test_tokenizer(rule, attributes):
    texts = np.array([["a café, au;,lait", ""], [" x\n", "one"]], object)
    assert_op_matches("Tokenizer", [texts], opset=1, domain="com.microsoft", pad_value="#", **attributes | rule)
