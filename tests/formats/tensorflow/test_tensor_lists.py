import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flowgraph.ir.containers import TensorList

EDITS = st.tuples(st.sampled_from(["set", "unset", "resize", "window"]), st.integers(0, 5), st.integers(0, 3))


@given(st.lists(EDITS, max_size=60))
def test_every_version_of_a_list_keeps_its_value(edits):
    versions = [(TensorList.packed(np.arange(3)), [0, 1, 2])]
    for step, (edit, index, age) in enumerate(edits):
        items, model = versions[max(len(versions) - 1 - age, 0)]
        longer = model + [None] * (index + 1 - len(model))
        if edit == "resize":
            versions.append((items.resized(index), longer[:index]))
        elif edit == "window":
            stretch, new = range(len(model))[index : index + 2], [100 + step, 200 + step]
            assert items.window(stretch).items() == model[index : index + 2]
            new = new if stretch.stop == len(model) and len(model) < 6 else new[: len(stretch)]
            stretch = range(min(index, len(model)), stretch.stop)
            changed = items.with_window(stretch, TensorList.packed(np.array(new, np.int64)))
            versions.append((changed, [*model[: stretch.start], *new, *model[stretch.stop :]]))
        else:
            item = np.int64(step) if edit == "set" else None
            versions.append((items.with_item(index, item), [*longer[:index], item, *longer[index + 1 :]]))
    for items, model in versions:
        assert [items.item(index) for index in range(7)] == model + [None] * (7 - len(model))
        assert items.items() == model
        assert items.stacked() is None or items.stacked().tolist() == model
        assert items.written() == {index: item for index, item in enumerate(model) if item is not None}
