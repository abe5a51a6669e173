import shutil

import pytest

# Playwright turns off both browsers' updates and telemetry. These stop what is left, so that no request leaves them.
_LAUNCH_OPTIONS = {
    "chromium": {"args": ["--host-resolver-rules=MAP * ~NOTFOUND"]},
    # This channel drives an ordinary Firefox by WebDriver BiDi, where the default wants Playwright's own build.
    "firefox": {"channel": "moz-firefox", "firefox_user_prefs": {"network.dns.disabled": True}},
}


@pytest.fixture(scope="module", params=_LAUNCH_OPTIONS)
def browser(request):
    playwright, name = pytest.importorskip("playwright.sync_api"), request.param
    if not (shutil.which(name) and shutil.which("dot")):
        pytest.skip(f"needs {name} and dot")
    with playwright.sync_playwright() as driver:
        yield getattr(driver, name).launch(executable_path=shutil.which(name), **_LAUNCH_OPTIONS[name])
