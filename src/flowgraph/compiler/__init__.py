"""The compiler: from the structured form to a module of LLVM text. It knows nothing of sessions or of CPython.

lower     fixes dtypes and ranks, names the open sizes, and says each op element by element
fuse      drops dead code, hoists, and joins steps so that fewer tensors need memory
schedule  turns steps into loops over vectors, with one kernel for each distinct step
buffers   says when memory is shared and given up
llvm      writes the kernels and the function that calls them
"""

# The form after each of them.
STAGES = ("lowered", "fused", "scheduled", "buffers", "llvm")
