"""Forests and a support vector machine, fitted to seeded data and written to ONNX by their own converters."""

from functools import partial

import numpy as np

from benchmarks.harness import Workload
from benchmarks.workloads.programs import normal
from benchmarks.workloads.runtimes import on_runtimes, once

FEATURES = 30


def examples(count):
    x = normal(count, FEATURES)
    return x, x[:, 0] * x[:, 1] + np.sin(2 * x).sum(1) / 3 + normal(count, scale=0.5)


def on_catboost(path, rows, threads):
    import catboost

    model = catboost.CatBoostRegressor().load_model(path)
    return lambda: model.predict(rows, thread_count=threads)[:, None]


def symmetric_trees(count, folder):
    import catboost

    model = catboost.CatBoostRegressor(300, depth=6, verbose=False, allow_writing_files=False).fit(*examples(2000))
    own, path, rows = str(folder / "model.cbm"), str(folder / "model.onnx"), normal(count, FEATURES)
    model.save_model(own)
    model.save_model(path, format="onnx")
    return on_runtimes(path, partial(once, {"features": rows})) | {"catboost": partial(on_catboost, own, rows)}


def boosted_trees():
    import lightgbm
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    model = lightgbm.LGBMRegressor(n_estimators=300, num_leaves=63, verbose=-1).fit(*examples(6000))
    return onnxmltools.convert_lightgbm(model, initial_types=[("X", FloatTensorType([None, FEATURES]))])


def from_sklearn(model):
    import skl2onnx

    return skl2onnx.to_onnx(model.fit(*examples(3000)), normal(1, FEATURES))


def random_forest():
    from sklearn.ensemble import RandomForestRegressor

    return from_sklearn(RandomForestRegressor(60, max_features=6, random_state=0))


def support_vectors():
    from sklearn.svm import SVR

    return from_sklearn(SVR())


def converted(fit, count, folder):
    (path := folder / "model.onnx").write_bytes(fit().SerializeToString())
    return on_runtimes(path, partial(once, {"X": normal(count, FEATURES)}))


_CATBOOST, _LIGHTGBM, _SKLEARN = ("catboost",), ("lightgbm", "onnxmltools"), ("skl2onnx",)

MODELS = {
    "catboost-b1": Workload(partial(symmetric_trees, 1), "300 CatBoost trees of depth 6 on one row", _CATBOOST),
    "catboost-b10k": Workload(partial(symmetric_trees, 10_000), "The same on 10,000 rows", _CATBOOST),
    "lightgbm-b1": Workload(partial(converted, boosted_trees, 1), "300 trees of 63 leaves on one row", _LIGHTGBM),
    "lightgbm-b10k": Workload(partial(converted, boosted_trees, 10_000), "The same on 10,000 rows", _LIGHTGBM),
    "forest-b10k": Workload(partial(converted, random_forest, 10_000), "60 full-grown trees on 10,000 rows", _SKLEARN),
    "svm-b1k": Workload(partial(converted, support_vectors, 1000), "An RBF regressor on 1,000 rows", _SKLEARN),
}
