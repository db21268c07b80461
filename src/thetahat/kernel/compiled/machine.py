"""Turn LLVM source into machine code in this process, by way of the cache."""

from typing import Any

from llvmlite import binding

from thetahat import progress
from thetahat.kernel.compiled import cache


def _target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name, features = cache.processor()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(name, features, jit=True)


def _compile(source: str, machine: Any) -> bytes:
    module = binding.parse_assembly(source, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The source is already vectorised and free of repeats. LLVM's full pipeline takes longer and gains nothing.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def load(source: str, subject: str = "the model") -> Any:
    """An engine that gives each function's address by `get_function_address`, and holds the code while it lives."""
    machine = _target_machine()
    content = cache.load(source)
    if content is None:
        with progress.notice(f"Compiling {subject}"):
            content = _compile(source, machine)
        cache.store(content, source)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(content))
    engine.finalize_object()
    return engine
