import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flowgraph.ir.containers import TensorList

EDITS = st.tuples(st.sampled_from(["set", "unset", "resize"]), st.integers(0, 5), st.integers(0, 3))


@given(st.lists(EDITS, max_size=60))
def test_every_version_of_a_list_keeps_its_value(edits):
    versions = [(TensorList.packed(np.arange(3)), [0, 1, 2])]
    for step, (edit, index, age) in enumerate(edits):
        items, model = versions[max(len(versions) - 1 - age, 0)]
        longer = model + [None] * (index + 1 - len(model))
        if edit == "resize":
            versions.append((items.resized(index), longer[:index]))
        else:
            item = np.int64(step) if edit == "set" else None
            versions.append((items.with_item(index, item), [*longer[:index], item, *longer[index + 1 :]]))
    for items, model in versions:
        assert [items.item(index) for index in range(7)] == model + [None] * (7 - len(model))
        assert items.items() == model
