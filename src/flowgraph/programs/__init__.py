"""Programs as Python functions of arrays: `function`, the loops and arrays that they use, and their transformations."""
