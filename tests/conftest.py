import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, Phase, settings
from native_checks import finish_compiling

from flowgraph.passes import pipeline

pipeline.is_verifying = True
# TensorFlow's own kernels are the oracle. oneDNN's vary with the processor, and misshape an empty convolution.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

# Shrinking a random graph takes minutes, and the seed already makes a failure repeatable.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["scheduler", "python", "native", "auto"])
def engine(request):
    return request.param


@pytest.fixture(params=["scheduler", "python", "native"])
def fixed_engine(request):
    """For large suites of single runs, in which `auto` would only repeat `python`."""
    return request.param


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLOWGRAPH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _compilations_end_with_their_test():
    """So that an exception in the background fails the test that caused it."""
    yield
    finish_compiling()


@pytest.fixture
def compiled(monkeypatch):
    """The text of each module that a session has asked for, whether or not a cache had its code."""
    from flowgraph.compiler import pipeline as stages

    texts, original = [], stages.write_module

    def write_module(*arguments):
        texts.append((module := original(*arguments)).text)
        return module

    monkeypatch.setattr(stages, "write_module", write_module)
    return texts


def pytest_collection_finish():
    # The collector would walk through the oracles' modules and all test items again and again.
    gc.freeze()


def pytest_configure():
    gc.set_threshold(50_000)
    # A shell starts background jobs with SIGINT ignored, and Python then installs no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped((yield))


def _failed_if_skipped(report):
    """CI installs every optional program, so there a skip means that something went untested."""
    if report.skipped and os.environ.get("FLOWGRAPH_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report
