"""Writes docs/images/trace-page.png. It needs Playwright, Chromium and Graphviz."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import flowgraph as fg
from flowgraph.cli import main

PICTURE = Path(__file__).parent.parent / "docs/images/trace-page.png"


def draining_lake() -> fg.Graph:
    """Its shallowest place runs dry after millions of steps, and then has no speed."""
    b = fg.GraphBuilder()
    start = b.placeholder("start", "float64", (12, 20))
    depth = b.merge([b.enter(start, "drain"), fg.PENDING], name="depth")
    leave, stay = b.switch(depth, b.op("ReduceMax", depth, keepdims=0) > 0.5)
    b.graph.outputs = [b.exit(leave)]
    speed = b.op("Sqrt", stay, name="speed")
    b.update_input(depth.node, 1, b.next_iteration(stay - (speed + 1) * 1e-7))
    return b.graph


with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
    model, feed, page = (Path(folder, name) for name in ("lake.flow", "start.npy", "run.html"))
    y, x = np.ogrid[:12, :20]
    np.save(feed, 2 + np.sin(x / 3 + 4.4) * np.cos(y / 3 - 0.6))
    fg.save(draining_lake(), model)
    main(["trace", str(model), f"start={feed}", "-o", str(page)], standalone_mode=False)
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
    tab = browser.new_page(viewport={"width": 1080, "height": 800})
    tab.goto(page.as_uri())
    tab.screenshot(path=PICTURE)
