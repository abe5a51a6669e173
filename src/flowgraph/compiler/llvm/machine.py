"""Turns LLVM text into machine code."""

from __future__ import annotations

from functools import lru_cache

import llvmlite
from llvmlite import binding

from flowgraph.compiler import cache
from flowgraph.compiler.declining import Declined
from flowgraph.compiler.target import Target

# The text comes fused and vectorised, so little of LLVM's usual pipeline would be worth its time.
# Blocks are merged first, or `instruction_combine` would move loads to the next in reverse, which foils prefetching.
_PASSES = ("always_inliner", "sroa", "simplify_cfg", "instruction_combine", "loop_rotate", "simplify_cfg")
_OPTIMISATION = 2


def _machine(target: Target, triple: str | None = None) -> binding.TargetMachine:
    if triple is not None:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        return binding.Target.from_triple(triple).create_target_machine(
            cpu=target.cpu, features=target.features, opt=_OPTIMISATION, reloc="pic", codemodel="small"
        )
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=target.cpu, features=target.features, opt=_OPTIMISATION, jit=True
    )


def object_code(text: str, target: Target, triple: str | None = None) -> bytes:
    """For this process or, given a triple, for the linker of that system."""
    # A context of its own takes the module's constants and types with it.
    with (
        _machine(target, triple) as machine,
        binding.create_context() as context,
        binding.parse_assembly(text, context) as module,
    ):
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        with (
            binding.create_pipeline_tuning_options() as options,
            binding.create_pass_builder(machine, options) as builder,
            binding.create_new_module_pass_manager() as passes,
        ):
            for name in _PASSES:
                getattr(passes, f"add_{name}_pass")()
            passes.run(module, builder)
        code: bytes = machine.emit_object(module)
    return code


@lru_cache(64)
def load(text: str, target: Target) -> binding.ExecutionEngine:
    """Its `get_function_address` gives addresses that are good for as long as it lives."""
    try:
        binding.check_jit_execution()
    except OSError:
        raise Declined("this system does not let a process run code that it has made") from None
    key = repr((llvmlite.__version__, binding.get_process_triple(), target, _PASSES, _OPTIMISATION)) + text
    if (code := cache.read(key)) is None:
        cache.write(key, code := object_code(text, target))
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target))
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
