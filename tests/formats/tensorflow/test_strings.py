"""The ops on strings and ragged tensors give what TensorFlow gives."""

import itertools
from functools import cache, partial

import numpy as np
import pytest
from tensorflow_ops import OF_FAMILY, applied, i32, raw
from tensorflow_oracle import record, tf, with_open_shapes

import flowgraph as fg


def strings(*texts):
    return np.array([each if isinstance(each, bytes) else each.encode() for each in texts], object)


texts = strings("The cat, sat", "  Ünï  ÇAT\t\v", "", "a,,b,", "straße", "x")
raw_bytes = strings(b"\xff\xfeA b", b"\xe2\x82", b"a\0b", b"\xf0\x9f\x98z\x01")
table, nothing, both = texts.reshape(2, 3), strings(), np.concatenate([texts, raw_bytes])
words, splits, values = strings(*"abcdefg"), np.int64([0, 3, 3, 4, 7]), np.arange(14).reshape(7, 2)
numbers = np.float32([0, -1.5, 1e-7, 123456.789, np.inf])
PATTERNS = [
    ("[[:punct:]]", ""),
    (r"(\w)(z)?(\w)", r"\3\2\1\\"),
    ("a*", "-"),
    ("", "."),
    (r"\p{Lu}|^", r"<\0>"),
    ("a", r"\1"),
]
FORMATS = [{}, {"precision": 2, "scientific": True}, {"shortest": True}, {"width": 12, "fill": "-"}]
GRAMS = {"separator": "|", "left_pad": "<", "right_pad": ">"}


def ragged(feed):
    return tf.RaggedTensor.from_nested_row_splits(
        feed(values), [feed(np.int64([0, 1, 1, 4])), feed(splits)], validate=False
    )


def by_row_ids(feed):
    ids = feed(i32(0, 0, 2, 2, 2, 3, 3))
    return tf.RaggedTensor.from_value_rowids(feed(words), ids, 5, validate=False).to_tensor("?")


def as_parts(sparse):
    return sparse.indices, sparse.values, sparse.dense_shape


ids, weights = np.int64([0, 2, 2, 9, 1, 1, 0]), np.arange(7, dtype=np.float32)
places = np.int64([[0, 0], [0, 1], [0, 2], [2, 0], [3, 0], [3, 1], [3, 2]])


def example(**features):
    lists = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    feature = {key: {lists[type(each[0])]: {"value": each}} if each else {} for key, each in features.items()}
    return tf.train.Example(features={"feature": feature}).SerializeToString()


examples = strings(
    example(a=[1.0, 2.0], w=[b"x", b"\xff"], n=[1, 2, 3, 4]), example(), example(a=[], r=[3, 4], w=[b""], n=[5, 6])
)
FEATURES = {
    "a": tf.io.FixedLenFeature([2], tf.float32, [7.0, 8.0]),
    "absent": tf.io.FixedLenFeature([], tf.string, "none"),
    "n": tf.io.FixedLenSequenceFeature([2], tf.int64, True, -1),
    "w": tf.io.VarLenFeature(tf.string),
    "rows": tf.io.RaggedFeature(tf.int64, "r"),
}


def parsed(feed, x):
    return tf.nest.flatten(tf.io.parse_example(tf.ensure_shape(feed(x), x.shape), FEATURES), expand_composites=True)


def crosses(feed):
    sparse = [tf.SparseTensor(feed(places), feed(values), feed(np.int64([4, 3]))) for values in (words, ids - 3)]
    dense = [feed(np.arange(8).reshape(4, 2)), feed(strings("a", "", "ü", "b").reshape(4, 1))]
    made = [
        tf.sparse.cross_hashed([*sparse, *dense]),
        tf.sparse.cross_hashed(dense, 7, 5),
        tf.sparse.cross(sparse, separator="+"),
    ]
    texts = {"hashed_output": False, "num_buckets": 0, "hash_key": 0, "out_type": tf.string, "internal_type": tf.string}
    return [
        *map(as_parts, made),
        raw.SparseCross(indices=[], values=[], shapes=[], dense_inputs=dense[1:] * 2, **texts),
    ]


CASES = {
    "examples": [
        *(partial(parsed, x=x) for x in (examples, examples[:1].reshape(()), nothing)),
        applied(
            "ParseExample",
            examples,
            nothing,
            ("w", "n"),
            ("a",),
            (np.float32([7, 8]),),
            sparse_types=[tf.string, tf.int64],
            dense_shapes=[[2]],
        ),
    ],
    "crosses": [crosses],
    "sparse": [
        applied("SparseFillEmptyRows", places[::-1], words, np.int64([6, 3]), "?"),
        applied("SparseFillEmptyRows", places[:0], ids[:0], np.int64([2, 3]), np.int64(9)),
        applied("SparseReshape", places, np.int64([4, 3]), np.int64([2, -1, 2])),
        applied("UnsortedSegmentJoin", words, ids % 4, 5, separator="+"),
        applied("UnsortedSegmentJoin", table, i32(1, 1), 2),
        *(
            applied("RaggedGather", (np.int64([0, 1, 1, 4]), splits), values, at, OUTPUT_RAGGED_RANK=at.ndim + 1)
            for at in (np.int32(2), i32(2, 1, 0, 2), i32([2, 0], [1, 1]), i32())
        ),
    ],
    "case": [
        *(applied(op, both) for op in ("StringLower", "StringUpper", "StringStrip")),
        *(applied(op, table, encoding="utf-8") for op in ("StringLower", "StringUpper")),
    ],
    "patterns": [
        *(
            applied("StaticRegexReplace", x, pattern=pattern, rewrite=rewrite, replace_global=everywhere)
            for (pattern, rewrite), everywhere, x in itertools.product(PATTERNS, [True, False], [table, nothing])
        ),
        applied("RegexReplace", both, strings("b")[0], "ü"),
        applied("RegexFullMatch", both, ".*[aÜ].*"),
        applied("StaticRegexFullMatch", table, pattern="x|"),
    ],
    "joins": [
        applied("StringJoin", (texts, "é", texts), separator=", "),
        applied("StringJoin", (table, table)),
        *(
            applied("ReduceJoin", table, axes, separator="+", keep_dims=keeps)
            for axes, keeps in itertools.product([0, -1, [0, 1], [1, 0], i32()], [False, True])
        ),
        applied("ReduceJoin", table[:0], 0),
    ],
    "splits": [
        *(
            applied("StringSplitV2", x, separator, maxsplit=most)
            for x, separator, most in itertools.product([both, nothing], ["", ",", ", "], [-1, 0, 1])
        ),
        *(
            applied("StringSplit", both, marks, skip_empty=skips)
            for marks in ["", ",", " ,"]
            for skips in (True, False)
        ),
    ],
    "parts": [
        applied("StringLength", both),
        applied("StringLength", table, unit="UTF8_CHAR"),
        *(
            applied("Substr", texts[:2], *span, unit=unit)
            for span in [(3, 2), (-4, 9), (1, -1)]
            for unit in ("BYTE", "UTF8_CHAR")
        ),
        applied("Substr", texts[:1], i32(0, 4), i32(3, 3)),
    ],
    "numbers": [
        *(applied("AsString", numbers, **options) for options in FORMATS),
        applied("AsString", np.int64([-7, 2**62]), width=5, fill="0"),
        applied("AsString", np.array([True, False])),
        applied("StringToNumber", strings("1.5", " -2e3 ", "inf", "7")),
        applied("StringToNumber", strings("+12", " -9007199254740993"), out_type=tf.int64),
    ],
    "hashes": [
        applied("StringToHashBucketFast", strings(*both, "long" * 40), num_buckets=1_000_003),
        applied("StringToHashBucketStrong", strings(*both, "long" * 40), num_buckets=1_000_003, key=[5, 2**62]),
    ],
    "grams": [
        applied(
            "StringNGrams", words, splits, ngram_widths=widths, pad_width=pads, preserve_short_sequences=keeps, **GRAMS
        )
        for widths, pads, keeps in itertools.product([[1, 2], [5], [3, 2]], [0, 1, -1], [False, True])
    ],
    "unicode": [
        applied("UnicodeDecode", table, input_encoding="UTF-8", Tsplits=tf.int32),
        *(
            applied(
                "UnicodeDecodeWithOffsets",
                both,
                input_encoding="UTF-8",
                errors=errors,
                replace_control_characters=controls,
            )
            for errors in ("replace", "ignore")
            for controls in (False, True)
        ),
        *(
            applied(
                "UnicodeEncode",
                i32(97, 0x20AC, -1, 0xD800, 0x1F600, 0x110000, 0),
                splits,
                output_encoding="UTF-8",
                errors=errors,
            )
            for errors in ("replace", "ignore")
        ),
    ],
    "ragged": [
        lambda feed: [ragged(feed).to_tensor(-1, shape=shape) for shape in (None, [2, None, 5, 2], [4, 1, 2, None])],
        lambda feed: ragged(feed).to_tensor([8, 9]),
        lambda feed: as_parts(ragged(feed).to_sparse()),
        by_row_ids,
        applied("RaggedRange", i32(0, 5, 9), i32(3, 5, 2), i32(2, 1, -3)),
        applied("RaggedRange", 0.5, np.float32([2, -1]), 0.25, Tsplits=tf.int32),
    ],
    "counts": [
        build
        for shares, is_binary in [(weights, False), (weights[:0], False), (weights[:0], True)]
        for build in (
            applied("RaggedBincount", splits, ids, np.int64(3), shares, binary_output=is_binary),
            applied("SparseBincount", places, ids, np.int64([4, 3]), np.int64(3), shares, binary_output=is_binary),
            applied(
                "DenseBincount", ids[:6].reshape(2, 3), np.int64(3), shares[:6].reshape(-1, 3), binary_output=is_binary
            ),
        )
    ],
}


@cache
def recorded(name):
    return record(lambda feed: [build(feed) for build in CASES[name]])


@pytest.mark.parametrize("name", CASES)
def test_against_tensorflow(name):
    recorded(name).assert_reproduced()
    with_open_shapes(recorded(name)).assert_reproduced(["scheduler"])


def test_every_op_is_compared():
    assert (OF_FAMILY["strings"] | OF_FAMILY["crosses"]) - {
        op for name in CASES for op in recorded(name).ops()
    } == set()


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("ParseNumbers", [["1_0"]], {"dtype": 6}, "'1_0' is no int32"),
        ("ParseNumbers", [["3000000000"]], {"dtype": 6}, "is no int32"),
        ("Substring", [["abc"], 4, 1], {}, "position 4 lies outside"),
        ("RegexReplace", [["a"], "(", ""], {}, "not valid RE2"),
        ("FormatNumbers", [[1]], {"format": "%999999999d"}, "not one conversion"),
        ("DecodeUtf8", [["\udcff"]], {"errors": "strict"}, "not UTF-8"),
        ("EncodeUtf8", [[97, 98], [0, 3]], {}, "end at 3, but it has 2 values"),
    ],
)
def test_bad_input_is_named(op, inputs, attributes, message):
    b = fg.GraphBuilder()
    result = b.op(f"flowgraph.{op}", *map(b.constant, inputs), **attributes)
    with pytest.raises(fg.RunError, match=message):
        fg.Session(b.graph).run(result)
