"""From one row's combined votes to its label and scores, as `Ensemble.finish` defines them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flowgraph.exec.native.library.elementary import elementary
from flowgraph.exec.native.library.emit import Pointer, Register
from flowgraph.exec.native.library.writer import Writer
from flowgraph.ops.families.ml_ensemble import Ensemble

# PROBIT, which is rare, is left to the kernel.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")


def finish_row(f: Writer, ensemble: Ensemble, scores: Pointer, label: Pointer | None, output: Pointer | None) -> None:
    """Changes `scores` in place, and writes those of the two results that are wanted."""
    targets, transform = ensemble.targets, ensemble.transform
    if ensemble.aggregate == "AVERAGE":
        _update(f, scores, targets, lambda score: score / len(ensemble.roots))
    elif ensemble.aggregate != "SUM":
        _update(f, scores, targets, lambda score: score.equals(ensemble.start).where(0, score))
    if ensemble.base.size:
        base = f.constant(ensemble.base)
        for target in f.loop(targets):
            (scores + target).store((scores + target).load() + (base + target).load())
    if ensemble.lone_target is not None:
        second = (scores + ensemble.lone_target).load()
        scores.store(1 - second if ensemble.is_probability else -second)
        (scores + 1).store(second)
    if transform == "SOFTMAX_ZERO":
        _update(f, scores, targets, lambda score: (abs(score) > 1e-7).where(score, -np.inf))
    if label and ensemble.labels is not None:
        label.store((f.constant(ensemble.labels) + _best_class(f, scores, targets)).load())
    if output:
        _transform(f, transform, scores, targets)
        for target in f.loop(targets):
            narrower = output.element == "float"
            (output + target).store(
                (scores + target).load().convert("fptrunc" if narrower else "fpext", output.element)
            )


def _update(f: Writer, scores: Pointer, count: int, function: Callable[[Register], Register]) -> None:
    for target in f.loop(count):
        (scores + target).store(function((scores + target).load()))


def _best_class(f: Writer, scores: Pointer, count: int) -> Register:
    """The first of the highest scores, or the first NaN."""
    best, highest = f.variable(f.number(0)), f.variable(f.number(-np.inf, f.element))
    for target in f.loop(count):
        score, record = (scores + target).load(), highest.get()
        better = ((score <= record) ^ 1) & record.equals(record)
        best.set(better.where(target, best.get()))
        highest.set(better.where(score, record))
    return best.get()


def _transform(f: Writer, name: str, scores: Pointer, count: int) -> None:
    if name == "LOGISTIC":
        for start, size in f.blocks(count, 2):
            (scores + start).store(elementary("sigmoid", (scores + start).load(size)))
    elif name != "NONE":
        highest, total = f.variable(scores.load()), f.variable(f.number(0, f.element))
        for target in f.loop(count, start=1):
            highest.set(highest.get().at_least((scores + target).load()))
        for target in f.loop(count):
            share = elementary("exp", (scores + target).load() - highest.get())
            (scores + target).store(share)
            total.set(total.get() + share)
        _update(f, scores, count, lambda share: share / total.get())
