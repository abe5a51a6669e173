import numpy as np
import pytest
from ml_checks import matches
from native_checks import data

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])


def tables(dtype, edges=True):
    return [data(np.random.default_rng(rows), dtype, (rows, 3), edges) for rows in (5, 131, 0)]


@each_dtype
def test_scaler(dtype):
    matches("Scaler", *tables(dtype), offset=[0.1, -2.0, 3.0], scale=[0.3])


@each_dtype
def test_imputer(dtype):
    matches("Imputer", *tables(dtype), imputed_value_floats=[1.5, 2.0, 3.0], replaced_value_float=np.nan)
    matches("Imputer", *tables(dtype)[:2], imputed_value_int64s=[9], replaced_value_int64=1)


@each_dtype
def test_binarizer(dtype):
    matches("Binarizer", *tables(dtype, edges=False), threshold=0.5)


@pytest.mark.parametrize(("norm", "dtype"), [("MAX", "float32"), ("L1", "int64"), ("L2", "float64"), ("L2", "float32")])
def test_normalizer(norm, dtype):
    matches("Normalizer", *tables(dtype), np.zeros(4, dtype)[None], norm=norm, tolerance=1)


def test_feature_extractor():
    few, many, none = tables("float32")
    runs = [[few, np.int64([[2, 0]])], [many, np.int64([[1, 1, 2]])], [none, np.int64([[7]])]]
    matches("ArrayFeatureExtractor", *runs)
    matches("ArrayFeatureExtractor", [few[0], np.array(1)])


def test_feature_vectorizer():
    runs = [[x, x[:, :1], x.reshape(len(x), 1, 3)] for x in tables("float64")]
    matches("FeatureVectorizer", *runs, inputdimensions=[2, 3, 3])
    matches("FeatureVectorizer", [np.int32([1, 2]), np.int32([3])], inputdimensions=[3, 1])


@pytest.mark.parametrize("count", [0, 1, 2, 37])
def test_label_encoder(count):
    keys = np.random.default_rng(0).integers(-20, 20, count).tolist()
    matches("LabelEncoder", *tables("int64")[:2], keys_tensor=np.int64(keys), values_tensor=np.arange(count) / 2)
    floats = np.float32([*keys, np.nan, -0.0, np.inf, 0.5])
    matches("LabelEncoder", *tables("float32")[:2], keys_tensor=floats, values_int64s=range(len(floats)))


def test_only_the_lookup_of_strings_is_left_to_the_host():
    explanation = matches("LabelEncoder", *tables("int64"), keys_int64s=[1, 2], values_strings=["a", "b"], strict=False)
    assert explanation.endswith("(it gives strings)")


@each_dtype
def test_one_hot_encoder(dtype):
    matches("OneHotEncoder", *tables(dtype), cats_int64s=[2, 0, -1, 2, 7])


@pytest.mark.parametrize(
    ("name", "feeds", "attributes"),
    [
        ("Scaler", [np.ones((2, 3), np.float32)], {"offset": [1.0, 2.0]}),
        ("Imputer", [np.ones((), np.float32)], {"imputed_value_floats": [1.0, 2.0]}),
        ("Binarizer", [np.float32([*range(300), np.nan])], {}),
        ("Normalizer", [np.ones((2, 2, 2), np.float32)], {}),
        ("ArrayFeatureExtractor", [np.ones((2, 3), np.float32), np.int64([0, -1])], {}),
        ("ArrayFeatureExtractor", [np.ones((2, 3), np.float32), np.int64([0, 3])], {}),
        ("FeatureVectorizer", [np.ones((2, 3), np.float32), np.ones((1, 3), np.float32)], {"inputdimensions": [3, 3]}),
        ("LabelEncoder", [np.float32([1])], {"keys_int64s": [1], "values_int64s": [1]}),
        ("OneHotEncoder", [np.float32([1, 2.5, 3])], {"cats_int64s": [1, 2], "zeros": 0}),
    ],
)
def test_bad_input_fails_as_in_the_kernel(name, feeds, attributes):
    matches(name, feeds, fails=True, **attributes)
