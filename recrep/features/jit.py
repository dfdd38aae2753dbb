"""A tracing compiler for SIMD arithmetic: a Python function runs once on symbolic values and emits LLVM IR.

It uses llvmlite directly. numba takes longer to import than an hour of features takes to compute, and does not
vectorize an FFT. There are no bounds checks.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import partialmethod
from typing import Any

import numpy as np
from llvmlite import binding, ir

LANES = 8
INTEGER = ir.IntType(64)
FLOAT = ir.FloatType()
VECTOR = ir.VectorType(FLOAT, LANES)


class Value:
    """A symbolic integer, float or vector. Arithmetic on it emits instructions, and broadcasts a float operand."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value

    def convert_operand(self, operand: "Value | float") -> Any:
        """Return `operand` as an LLVM value with the type of this one."""
        llvm_type = self.value.type
        if not isinstance(operand, Value):
            return llvm_type(operand if llvm_type == INTEGER else float(np.float32(operand)))
        if operand.value.type == llvm_type:
            return operand.value
        first_lane = self.builder.insert_element(VECTOR(None), operand.value, INTEGER(0))
        return self.builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), LANES)(None))

    def _emit_operation(self, integer_opcode: str, float_opcode: str, operand: "Value | float") -> "Value":
        is_integer = self.value.type == INTEGER
        emit = getattr(self.builder, integer_opcode if is_integer else float_opcode)
        flags = [] if is_integer else ["contract"]  # Allows fused multiply-add.
        return Value(self.builder, emit(self.value, self.convert_operand(operand), flags=flags))

    __add__: Any = partialmethod(_emit_operation, "add", "fadd")
    __sub__: Any = partialmethod(_emit_operation, "sub", "fsub")
    __mul__: Any = partialmethod(_emit_operation, "mul", "fmul")
    __mod__: Any = partialmethod(_emit_operation, "urem", "frem")
    __radd__ = __add__
    __rmul__ = __mul__

    def clamp_max(self, limit: "Value") -> "Value":
        """Return the smaller of this integer and `limit`."""
        is_less = self.builder.icmp_signed("<", self.value, limit.value)
        return Value(self.builder, self.builder.select(is_less, self.value, limit.value))

    def sqrt(self) -> "Value":
        """Return the square root of each lane of this vector."""
        signature = ir.FunctionType(VECTOR, [VECTOR])
        intrinsic = self.builder.module.declare_intrinsic(f"llvm.sqrt.v{LANES}f32", fnty=signature)
        return Value(self.builder, self.builder.call(intrinsic, [self.value]))


class Pointer:
    """A symbolic array of `element_type`. Indexing it emits a load or a store."""

    def __init__(self, builder: Any, pointer: Any, element_type: Any) -> None:
        self._builder = builder
        self._pointer = builder.bitcast(pointer, element_type.as_pointer())

    def view_as_floats(self) -> "Pointer":
        """Return the same memory as an array of floats."""
        return Pointer(self._builder, self._pointer, FLOAT)

    def __getitem__(self, index: Value | int) -> Any:
        return Value(self._builder, self._builder.load(self._emit_address(index), align=4))

    def __setitem__(self, index: Value | int, value: Value) -> None:
        self._builder.store(value.value, self._emit_address(index), align=4)

    def _emit_address(self, index: Value | int) -> Any:
        return self._builder.gep(self._pointer, [index.value if isinstance(index, Value) else INTEGER(index)])


class Emitter:
    """Emits the loops and vectors of the function that is being traced."""

    def __init__(self, builder: Any) -> None:
        self._builder = builder
        self.zero = Value(builder, VECTOR(None))

    def pack_vector(self, floats: Sequence[Value]) -> Value:
        """Return the vector that has one of `floats` in each lane."""
        vector = self.zero.value
        for lane, element in enumerate(floats):
            vector = self._builder.insert_element(vector, element.value, INTEGER(lane))
        return Value(self._builder, vector)

    def emit_loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Any]:
        """Emit a loop over a non-empty range. This yields the symbolic index once, so that the body is traced once."""
        builder = self._builder
        entry_block = builder.block
        body_block = builder.append_basic_block()
        exit_block = builder.append_basic_block()
        builder.branch(body_block)
        builder.position_at_end(body_block)
        index = Value(builder, builder.phi(INTEGER))
        index.value.add_incoming(index.convert_operand(start), entry_block)
        yield index
        next_index = (index + step).value
        index.value.add_incoming(next_index, builder.block)
        builder.cbranch(builder.icmp_signed("<", next_index, index.convert_operand(stop)), body_block, exit_block)
        builder.position_at_end(exit_block)

    def emit_sum(self, start: Value | int, stop: Value | int, emit_term: Callable[[Any], Value]) -> Any:
        """Emit a loop that sums the vector `emit_term(index)` over a non-empty range, and return the sum."""
        entry_block = self._builder.block
        for index in self.emit_loop(start, stop):
            accumulator = Value(self._builder, self._builder.phi(VECTOR))
            term = emit_term(index)
            total = accumulator if term is self.zero else accumulator + term
            accumulator.value.add_incoming(self.zero.value, entry_block)
            accumulator.value.add_incoming(total.value, self._builder.block)
        return total


def compile_function(function: Callable[..., None], element_types: Sequence[Any]) -> Callable[..., None]:
    """Trace `function`, which takes an Emitter and one Pointer for each of `element_types`, and compile it.

    The result takes the addresses of arrays of those types.
    """
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [FLOAT.as_pointer()] * len(element_types))
    kernel = ir.Function(module, signature, "kernel")
    builder = ir.IRBuilder(kernel.append_basic_block())
    pointers = [Pointer(builder, *argument) for argument in zip(kernel.args, element_types, strict=True)]
    function(Emitter(builder), *pointers)
    builder.ret_void()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(element_types))
    compiled = prototype(engine.get_function_address("kernel"))
    compiled.engine = engine  # type: ignore[attr-defined]  # The engine owns the machine code.
    return compiled
