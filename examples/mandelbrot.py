"""Draws the Mandelbrot set in mandelbrot.png. The loop is written for one point, and `vmap` runs it for all."""

import matplotlib.pyplot as plt
import numpy as np

import flowgraph as fg

MOST_STEPS = 200


def steps_to_escape(real, imaginary):
    def goes_on(x, y, steps):
        return (x * x + y * y <= 4) & (steps < MOST_STEPS)

    def step(x, y, steps):
        return [x * x - y * y + real, 2 * x * y + imaginary, steps + 1]

    return fg.while_loop(goes_on, step, [0.0, 0.0, 0])[2]


real, imaginary = np.meshgrid(np.linspace(-2.1, 0.7, 560), np.linspace(-1.2, 1.2, 480))
steps = fg.function(fg.vmap(steps_to_escape))(real.ravel(), imaginary.ravel()).reshape(real.shape)
area = (steps == MOST_STEPS).mean() * 2.8 * 2.4
print(f"the area of the set is about {area:.2f}")
assert 1.5 < area < 1.6

plt.imshow(np.log(steps), extent=(-2.1, 0.7, -1.2, 1.2), cmap="magma")
plt.savefig("mandelbrot.png")
