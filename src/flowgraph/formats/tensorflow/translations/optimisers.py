"""The Apply ops. Each is a formula for its variables' new values, with the op's inputs as its parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.translations.indexing import gather, scatter
from flowgraph.formats.tensorflow.translations.variables import shaped_like, updates
from flowgraph.ir.graph import Value

Formula = Callable[..., list[Any]]


def _shrunk(x: Any, rate: Any, l1: Any, l2: Any) -> Any:
    return np.sign(x) * np.maximum(abs(x) - rate * l1, 0) / (1 + rate * l2)


def _descent(var: Any, lr: Any, grad: Any) -> list[Any]:
    return [var - lr * grad]


def _proximal_descent(var: Any, lr: Any, l1: Any, l2: Any, grad: Any) -> list[Any]:
    return [_shrunk(var - lr * grad, lr, l1, l2)]


def _momentum(var: Any, accum: Any, lr: Any, grad: Any, momentum: Any, *, use_nesterov: bool = False) -> list[Any]:
    accum = accum * momentum + grad
    return [var - lr * (grad + accum * momentum if use_nesterov else accum), accum]


def _keras_momentum(
    var: Any, accum: Any, lr: Any, grad: Any, momentum: Any, *, use_nesterov: bool = False
) -> list[Any]:
    accum = accum * momentum - lr * grad
    return [var + (accum * momentum - lr * grad if use_nesterov else accum), accum]


def _adagrad_v2(var: Any, accum: Any, lr: Any, epsilon: Any, grad: Any, *, update_slots: bool = True) -> list[Any]:
    accum = accum + grad * grad if update_slots else accum
    return [var - lr * grad / (np.sqrt(accum) + epsilon), accum]


def _adagrad(var: Any, accum: Any, lr: Any, grad: Any, *, update_slots: bool = True) -> list[Any]:
    return _adagrad_v2(var, accum, lr, 0, grad, update_slots=update_slots)


def _proximal_adagrad(var: Any, accum: Any, lr: Any, l1: Any, l2: Any, grad: Any) -> list[Any]:
    accum = accum + grad * grad
    return [*_proximal_descent(var, lr / np.sqrt(accum), l1, l2, grad), accum]


def _dual_averaging(var: Any, total: Any, squares: Any, grad: Any, lr: Any, l1: Any, l2: Any, step: Any) -> list[Any]:
    total, squares, step = total + grad, squares + grad * grad, step.astype(var.dtype)
    excess = np.sign(total) * np.maximum(abs(total) - step * l1, 0)
    return [-lr * excess / (l2 * step * lr + np.sqrt(squares)), total, squares]


def _averaged(old: Any, new: Any, decay: Any) -> Any:
    return old + (new - old) * (1 - decay)


def _adadelta(var: Any, squares: Any, changes: Any, lr: Any, rho: Any, epsilon: Any, grad: Any) -> list[Any]:
    squares = _averaged(squares, grad * grad, rho)
    change = np.sqrt(changes + epsilon) / np.sqrt(squares + epsilon) * grad
    return [var - lr * change, squares, _averaged(changes, change * change, rho)]


def _rms_prop(var: Any, ms: Any, mom: Any, lr: Any, rho: Any, momentum: Any, epsilon: Any, grad: Any) -> list[Any]:
    ms = _averaged(ms, grad * grad, rho)
    mom = mom * momentum + lr * grad / np.sqrt(ms + epsilon)
    return [var - mom, ms, mom]


def _centred_rms_prop(
    var: Any, mg: Any, ms: Any, mom: Any, lr: Any, rho: Any, momentum: Any, epsilon: Any, grad: Any
) -> list[Any]:
    mg = _averaged(mg, grad, rho)
    var, ms, mom = _rms_prop(var, ms, mom, lr, rho, momentum, epsilon - mg * mg, grad)
    return [var, mg, ms, mom]


def _adam(
    var: Any, m: Any, v: Any, power1: Any, power2: Any, lr: Any, beta1: Any, beta2: Any, epsilon: Any, grad: Any,
    *, use_nesterov: bool = False,
) -> list[Any]:  # fmt: skip
    m, v = _averaged(m, grad, beta1), _averaged(v, grad * grad, beta2)
    direction = _averaged(m, grad, beta1) if use_nesterov else m
    return [var - lr * np.sqrt(1 - power2) / (1 - power1) * direction / (np.sqrt(v) + epsilon), m, v]


def _amsgrad(
    var: Any, m: Any, v: Any, peak: Any, power1: Any, power2: Any, lr: Any, beta1: Any, beta2: Any, epsilon: Any,
    grad: Any,
) -> list[Any]:  # fmt: skip
    m, v = _averaged(m, grad, beta1), _averaged(v, grad * grad, beta2)
    peak = np.maximum(peak, v)
    return [var - lr * np.sqrt(1 - power2) / (1 - power1) * m / (np.sqrt(peak) + epsilon), m, v, peak]


def _adamax(
    var: Any, m: Any, v: Any, power: Any, lr: Any, beta1: Any, beta2: Any, epsilon: Any, grad: Any
) -> list[Any]:
    m, v = _averaged(m, grad, beta1), np.maximum(beta2 * v, abs(grad))
    return [var - lr / (1 - power) * m / (v + epsilon), m, v]


def _add_sign(var: Any, m: Any, lr: Any, alpha: Any, decay: Any, beta: Any, grad: Any) -> list[Any]:
    m = _averaged(m, grad, beta)
    return [var - lr * (alpha + decay * np.sign(grad) * np.sign(m)) * grad, m]


def _power_sign(var: Any, m: Any, lr: Any, log_base: Any, decay: Any, beta: Any, grad: Any) -> list[Any]:
    m = _averaged(m, grad, beta)
    return [var - lr * np.exp(log_base * decay * np.sign(grad) * np.sign(m)) * grad, m]


def _ftrl_v2(
    var: Any, accum: Any, linear: Any, grad: Any, lr: Any, l1: Any, l2: Any, shrinkage: Any, power: Any,
    *, multiply_linear_by_lr: bool = False,
) -> list[Any]:  # fmt: skip
    squares = accum + grad * grad
    scale, divisor = (lr, 1) if multiply_linear_by_lr else (1, lr)
    linear = linear + (grad + 2 * shrinkage * var) * scale - (squares**-power - accum**-power) / divisor * var
    quadratic = squares**-power / divisor + 2 * l2 * scale
    return [np.where(abs(linear) > l1 * scale, (l1 * scale * np.sign(linear) - linear) / quadratic, 0), squares, linear]


def _ftrl(
    var: Any, accum: Any, linear: Any, grad: Any, lr: Any, l1: Any, l2: Any, power: Any,
    *, multiply_linear_by_lr: bool = False,
) -> list[Any]:  # fmt: skip
    return _ftrl_v2(var, accum, linear, grad, lr, l1, l2, 0, power, multiply_linear_by_lr=multiply_linear_by_lr)


def _position_of_grad(formula: Formula) -> int:
    return list(inspect.signature(formula).parameters).index("grad")


def _dense(formula: Formula, t: Site, *inputs: Value, **attrs: Any) -> list[Any]:
    at = _position_of_grad(formula)
    return formula(*inputs[:at], shaped_like(t, inputs[at], inputs[0]), *inputs[at + 1 :], **attrs)


def _sparse(formula: Formula, count: int, t: Site, *inputs: Value, **attrs: Any) -> list[Any]:
    """The formula on the rows that the input after `grad` names, once for each time that it names them."""
    at = _position_of_grad(formula) + 1
    olds, before, (grad, indices), after = (
        inputs[:count],
        inputs[count : at - 1],
        inputs[at - 1 : at + 1],
        inputs[at + 1 :],
    )
    indices = t.provided(indices, t.size(grad, 0) == t.op("Size", indices), "there must be one gradient for each index")
    # Waiting for a variable makes all that enters the loop live together.
    distinct, _, named, _ = t.op("Unique", indices, outputs=4, control=[olds[0]])

    def with_rows(wholes: Sequence[Value], places: Value, rows: Sequence[Value]) -> list[Any]:
        return [scatter("none", t, whole, t.op("Unsqueeze", places, [-1]), new) for whole, new in zip(wholes, rows)]

    def next_round(waiting: Any, *rows: Value) -> list[Any]:
        """Applies the first of the waiting gradients of each row."""
        places, firsts = t.op("Unique", t.op("Gather", named, waiting), outputs=2)
        change = t.op("Gather", grad, t.op("Gather", waiting, firsts))
        news = _dense(formula, t, *(t.op("Gather", each, places) for each in rows), *before, change, *after, **attrs)
        [marked] = with_rows([waiting], firsts, [firsts * 0 - 1])
        return [t.op("Compress", waiting, marked >= 0, axis=0), *with_rows(rows, places, news)]

    starts = [t.count_to(t.op("Size", named)), *(gather(t, old, distinct) for old in olds)]
    _, *rows = t.b.while_loop(lambda waiting, *_: t.op("Size", waiting) > 0, next_round, starts)
    return with_rows(olds, distinct, rows)


# The name, the formula, how many variables it has, and the beginnings of the ops' names.
_ALL, _DENSE = "Apply SparseApply ResourceApply ResourceSparseApply", "Apply ResourceApply"
_ROWS: list[tuple[str, Formula, int, str]] = [
    ("GradientDescent", _descent, 1, _DENSE),
    ("ProximalGradientDescent", _proximal_descent, 1, _ALL),
    ("Momentum", _momentum, 2, _ALL),
    ("KerasMomentum", _keras_momentum, 2, "ResourceApply ResourceSparseApply"),
    ("Adagrad", _adagrad, 2, _ALL),
    ("AdagradV2", _adagrad_v2, 2, _ALL),
    ("ProximalAdagrad", _proximal_adagrad, 2, _ALL),
    ("AdagradDA", _dual_averaging, 3, _ALL),
    ("Adadelta", _adadelta, 3, _ALL),
    ("RMSProp", _rms_prop, 3, _ALL),
    ("CenteredRMSProp", _centred_rms_prop, 4, _ALL),
    ("Adam", _adam, 3, _DENSE),
    ("AdamWithAmsgrad", _amsgrad, 4, "ResourceApply"),
    ("AdaMax", _adamax, 3, _DENSE),
    ("AddSign", _add_sign, 2, _DENSE),
    ("PowerSign", _power_sign, 2, _DENSE),
    ("Ftrl", _ftrl, 3, _ALL),
    ("FtrlV2", _ftrl_v2, 3, _ALL),
]
for _name, _formula, _count, _beginnings in _ROWS:
    for _beginning in _beginnings.split():
        _function = partial(_sparse, _formula, _count) if "Sparse" in _beginning else partial(_dense, _formula)
        # Its attrs are read off the formula's signature.
        updates(f"{_beginning}{_name}", update_wrapper(_function, _formula), _count)
