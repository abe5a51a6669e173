"""Tracks a moving point from noisy positions with a Kalman filter, and plots the track in kalman.png."""

import matplotlib.pyplot as plt
import numpy as np

import flowgraph as fg

# The state is a position and a velocity in the plane, of which only the position is seen.
MOTION, SEEN = np.eye(4) + np.eye(4, k=2), np.eye(2, 4)
DRIFT, NOISE = 0.05, 2.0


@fg.function
def track(readings):
    def step(state, reading):
        x = MOTION @ state["x"]
        p = MOTION @ state["p"] @ MOTION.T + DRIFT**2 * np.diag([0, 0, 1, 1])
        gain = np.linalg.solve(SEEN @ p @ SEEN.T + NOISE**2 * np.eye(2), SEEN @ p).T
        x = x + gain @ (reading - SEEN @ x)
        return {"x": x, "p": p - gain @ SEEN @ p}, x[:2]

    return fg.scan(step, {"x": np.zeros(4), "p": np.eye(4)}, readings)[1]


rng = np.random.default_rng(3)
truth = rng.normal(0, DRIFT, (300, 2)).cumsum(0).cumsum(0)
readings = truth + rng.normal(0, NOISE, truth.shape)
estimate = track(readings)
errors = [np.linalg.norm(each - truth, axis=1).mean() for each in (readings, estimate)]
print("mean error of the readings {:.2f}, and of the filter {:.2f}".format(*errors))
assert errors[1] < errors[0] / 1.5

plt.plot(*readings.T, ".", color="silver", label="readings")
plt.plot(*truth.T, label="truth")
plt.plot(*estimate.T, label="filter")
plt.legend()
plt.savefig("kalman.png")
