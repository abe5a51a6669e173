"""Fits a damped oscillator's parameters by differentiating through an adaptive-step solver, and plots fit_ode.png.

The number of steps depends on the parameters, so no unrolled or fixed-length form of the solver exists.
"""

import matplotlib.pyplot as plt
import numpy as np

import flowgraph as fg

TIMES = np.linspace(0.5, 4, 8)
TOLERANCE = 1e-5


@fg.function
def positions(parameters, times):
    def slope(y):
        return np.stack([y[1], -parameters[0] * y[0] - parameters[1] * y[1]])

    def advance(state, until):
        """Heun's method, with Euler's as the estimate of its error."""

        def attempt(t, y, h):
            h = np.minimum(h, until - t)
            first = slope(y)
            second = slope(y + h * first)
            error = np.linalg.norm(h / 2 * (second - first))
            t, y = fg.cond(error < TOLERANCE, lambda: (t + h, y + h / 2 * (first + second)), lambda: (t, y))
            # The choice of step is not part of the solution, so no gradient should flow through it.
            return [t, y, fg.stop_gradient(h * (0.9 * np.sqrt(TOLERANCE / error)).clip(0.2, 2))]

        t, y, _ = fg.while_loop(lambda t, *_: t < until - 1e-12, attempt, [*state, 0.01])
        return (t, y), y[0]

    return fg.scan(advance, (0.0, np.array([1.0, 0.0])), times)[1]


@fg.function
@fg.value_and_grad
def loss_and_slope(parameters, observed):
    return ((positions(parameters, TIMES) - observed) ** 2).sum()


truth, first_guess = np.array([2.0, 0.3]), np.array([1.5, 0.6])
observed = positions(truth, TIMES)
guess, velocity = first_guess, 0
for step in range(61):
    loss, uphill = loss_and_slope(guess, observed)
    velocity = 0.6 * velocity - 0.15 * uphill
    guess = guess + velocity
    if step % 15 == 0:
        print(f"step {step:2}: loss {loss:.2e}, stiffness {guess[0]:.4f}, damping {guess[1]:.4f}")
assert np.allclose(guess, truth, atol=1e-3)

times = np.linspace(0.05, 4, 80)
plt.plot(times, positions(first_guess, times), "--", label="first guess")
plt.plot(times, positions(guess, times), label="fit")
plt.plot(TIMES, observed, "o", label="observed")
plt.legend()
plt.savefig("fit_ode.png")
