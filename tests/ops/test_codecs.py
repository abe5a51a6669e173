"""Bytes that are not what a decoder expects. The good ones are compared with TensorFlow."""

import io

import numpy as np
import pytest
from PIL import Image

import flowgraph as fg


def picture(kind):
    Image.effect_noise((40, 30), 50).save(stream := io.BytesIO(), kind)
    return stream.getvalue()


def result(op, *operands, **attributes):
    b = fg.GraphBuilder()
    return fg.Session(b.graph).run(b.op(op, *map(b.constant, operands), **attributes))


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "not an image"), (picture("EPS"), "not an image"), (picture("PNG")[:200], "truncated")],
    ids=["empty", "eps", "short"],
)
def test_what_is_no_whole_image(data, cause):
    with pytest.raises(fg.RunError, match=f"DecodeImage.*{cause}"):
        result("DecodeImage", data)
    assert result("ImageDecoder", np.frombuffer(data, np.uint8)).shape == (0, 0, 3)


@pytest.mark.parametrize(
    ("record", "cause"),
    [("1", "1 of the 2"), ("1,", "missing"), ("1,x", "'x'"), ('1,"2', "end"), (f"1,{2**31}", "int32")],
)
def test_a_bad_record(record, cause):
    with pytest.raises(fg.RunError, match=f"DecodeCsv.*{cause}"):
        result("DecodeCsv", record, np.int32([]), np.int32([]), outputs=2)


def test_strings_of_different_lengths_have_no_bytes():
    with pytest.raises(fg.RunError, match="from 1 to 2 bytes"):
        result("StringBytes", ["a", "é"])
