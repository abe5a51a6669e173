"""From loop nests to machine code. Only `machine` imports llvmlite."""
