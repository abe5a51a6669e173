"""All workloads, by table and by name."""

from benchmarks.workloads import algorithms, loops, networks, overheads, tabular, training

TABLES = {
    "loops": loops.LOOPS,
    "algorithms": algorithms.ALGORITHMS,
    "gradients": loops.GRADIENTS,
    "training": training.STEPS,
    "exports": loops.EXPORTS,
    "models": networks.MODELS,
    "families": networks.FAMILIES,
    "tabular": tabular.MODELS,
    "overheads": overheads.OVERHEADS,
    "growth": overheads.GROWTH,
}
