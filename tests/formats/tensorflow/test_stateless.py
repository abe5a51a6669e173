"""The stateless random ops give TensorFlow's own numbers."""

from functools import cache

import numpy as np
from tensorflow_ops import OF_FAMILY, applied, i32, raw
from tensorflow_oracle import record, tf

import flowgraph as fg


@cache
def recorded():
    def build(feed):
        shape, seed = feed(i32(3, 5)), feed(i32(-7, 2))
        key, counter = raw.StatelessRandomGetKeyCounter(seed=seed)
        state = shape, key, counter, raw.StatelessRandomGetAlg()
        uses = [
            *(applied("StatelessRandomUniformV2", *state, dtype=each) for each in (tf.float16, tf.float32, tf.float64)),
            *(applied("StatelessRandomNormalV2", *state, dtype=each) for each in (tf.float32, tf.float64)),
            *(applied("StatelessTruncatedNormalV2", *state, dtype=each) for each in (tf.float32, tf.float64)),
            applied("StatelessTruncatedNormal", i32(9, 11), seed),
            applied("StatelessRandomUniformIntV2", *state, np.int32(-(2**31)), np.int32(2**30)),
            # Its counter carries into the higher word.
            applied("StatelessRandomUniformV2", shape, key, np.uint64([2**64 - 2, 5]), 3),
            applied("StatelessRandomUniform", i32(), np.int64([2**40, -1])),
            applied("StatelessRandomNormal", i32(0, 2), seed),
            applied("StatelessRandomUniformInt", shape, seed, np.int64(-5), np.int64(2**50)),
        ]
        return key, counter, [use(feed) for use in uses]

    return record(build)


def test_against_tensorflow():
    recorded().assert_reproduced(["scheduler", "python"])


def test_in_machine_code():
    recording = record(lambda feed: tf.nn.experimental.stateless_dropout(feed(np.ones((30, 11))), 0.3, feed(i32(1, 2))))
    session = fg.Session(recording.load(), "native", strict=True)
    recording.assert_equals(session.run(list(recording.expected), recording.feeds))


def test_every_op_is_compared():
    assert OF_FAMILY["stateless"] - recorded().ops() == set()
