"""Compiled code as CPython runs it.

`adapter` fills the compiler's table of runtime functions and makes its entry a Python function, `crossing` converts
values, `host` answers the code's calls, and `unit` holds one compilation. Only `crossing` loads without the compiler.
"""
