"""Numbers in SIMD lanes, so that one piece of code serves a single particle and a group of them.

A function that uses arithmetic, comparisons, `&`, `|`, `~`, `min`, `max`, `abs`, `math.sqrt` and this module's
functions compiles for plain numbers and for lanes alike. It chooses with `where` in place of `if`. A plain number that
meets lanes is spread over them.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

# A bool, or one in each lane.
Mask = Any

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# How many 32-bit numbers one of the processor's registers holds.
REGISTER = 16 if "+avx512f" in _FEATURES and "-avx512f" not in _FEATURES.split(",") else 8
# Without AVX-512 this is two registers, of which one can be worked on while the other waits for a result.
WIDTH = 16
WORD = ir.IntType(32)


class Lanes(types.Type):
    """Numba's type for WIDTH numbers of one `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager[lanes.dtype].get_value_type(), WIDTH))


def built_in(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`: a function from its arguments' types to its signature and the code that it stands for."""
    return cast(Any, intrinsic(typer))


def shuffled(builder: Any, first: Any, second: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(WORD, len(places)), places))


def llvm_call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    function = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function, f"llvm.{name}"), arguments)


@lower_cast(types.Number, Lanes)
@lower_cast(types.Boolean, Lanes)
@lower_cast(types.IntegerLiteral, Lanes)
@lower_cast(types.BooleanLiteral, Lanes)
def _spread(context: Any, builder: Any, kind: Any, lanes: Lanes, value: Any) -> Any:
    empty = context.get_value_type(lanes)(None)
    first = builder.insert_element(empty, context.cast(builder, value, kind, lanes.dtype), WORD(0))
    return shuffled(builder, first, empty, [0] * WIDTH)


@lower_cast(Lanes, Lanes)
def _other_sign(context: Any, builder: Any, kind: Lanes, lanes: Lanes, value: Any) -> Any:
    assert context.get_value_type(kind) == context.get_value_type(lanes), f"{kind} meets {lanes}"
    return value


def _define(functions: list[Any], emit: Callable[..., Any], arity: int = 2, gives_mask: bool = False) -> None:
    """Let `functions` take lanes. `emit` gets the builder, the lanes' dtype and the arguments."""

    class Typing(AbstractTemplate):
        def generic(self, arguments: tuple[Any, ...], _: Any) -> Any:
            lanes = next((kind for kind in arguments if isinstance(kind, Lanes)), None)
            return lanes and (Lanes(types.boolean) if gives_mask else lanes)(*[lanes] * arity)

    def lower(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> Any:
        return emit(builder, signature.args[0].dtype, *arguments)

    for function in functions:
        infer_global(function)(Typing)
        lower_builtin(function, *[Lanes] * arity)(lower)


def _instruction(of_floats: str, of_signed: str, of_unsigned: str = "") -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, *arguments: Any) -> Any:
        name = of_floats if dtype == types.float32 else of_signed if dtype == types.int32 else of_unsigned or of_signed
        return getattr(builder, name)(*arguments)

    return emit


def _comparison(sign: str) -> Callable[..., Any]:
    compare = _instruction("fcmp_ordered", "icmp_signed", "icmp_unsigned")
    return lambda builder, dtype, a, b: compare(builder, dtype, sign, a, b)


def _extreme(sign: str) -> Callable[..., Any]:
    return lambda builder, dtype, a, b: builder.select(_comparison(sign)(builder, dtype, a, b), a, b)


def _of_floats(name: str) -> Callable[..., Any]:
    return lambda builder, _, a: llvm_call(builder, f"{name}.v{WIDTH}f32", a.type, [a])


_define([operator.add, operator.iadd], _instruction("fadd", "add"))
_define([operator.sub, operator.isub], _instruction("fsub", "sub"))
_define([operator.mul], _instruction("fmul", "mul"))
_define([operator.truediv], _instruction("fdiv", ""))
_define([operator.floordiv], _instruction("", "udiv"))
_define([operator.and_, operator.iand], _instruction("", "and_"))
_define([operator.or_, operator.ior], _instruction("", "or_"))
_define([operator.xor], _instruction("", "xor"))
_define([operator.lshift], _instruction("", "shl"))
_define([operator.rshift], _instruction("", "ashr", "lshr"))
_define([operator.neg], _instruction("fneg", "neg"), arity=1)
_define([operator.invert], _instruction("", "not_"), arity=1)
_define([min], _extreme("<"))
_define([max], _extreme(">"))
_define([abs], _of_floats("fabs"), arity=1)
_define([math.sqrt], _of_floats("sqrt"), arity=1)
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define([getattr(operator, _name)], _comparison(_sign), gives_mask=True)


def like(dtype: Any, *others: Any) -> Any:
    """Lanes of `dtype` if any of `others` is lanes, and else `dtype` itself."""
    return Lanes(dtype) if any(isinstance(other, Lanes) for other in others) else dtype


def _shared_type(a: Any, b: Any, mask: Any) -> Any:
    """What can hold either `a` or `b`. Numba's own int64 gives way to a narrower integer."""
    if isinstance(a, types.BaseTuple):
        members = [_shared_type(one, other, mask) for one, other in zip(a, b, strict=True)]
        return types.BaseTuple.from_types(members, getattr(a, "instance_class", None))
    if lanes := [kind for kind in (a, b) if isinstance(kind, Lanes)]:
        return lanes[0]
    a, b = types.unliteral(a), types.unliteral(b)
    narrow = next((kind for kind in (a, b) if kind != types.int64), types.int32)
    return like(narrow, mask)


def _chosen(context: Any, builder: Any, mask: Any, kinds: tuple[Any, Any, Any], a: Any, b: Any) -> Any:
    """`kinds` are those of the result, of `a` and of `b`."""
    result, of_a, of_b = kinds
    if not isinstance(result, types.BaseTuple):
        return builder.select(mask, context.cast(builder, a, of_a, result), context.cast(builder, b, of_b, result))
    members = [
        _chosen(context, builder, mask, inner, builder.extract_value(a, n), builder.extract_value(b, n))
        for n, inner in enumerate(zip(*kinds, strict=True))
    ]
    return context.make_tuple(builder, result, members)


@built_in
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a if mask else b` in each lane. They may be tuples, within tuples too. Both are worked out."""
    result = _shared_type(a, b, mask)

    def code(context: Any, builder: Any, _: Any, arguments: list[Any]) -> Any:
        return _chosen(context, builder, arguments[0], (result, a, b), arguments[1], arguments[2])

    return result(mask, a, b), code


@built_in
def spread(typing: Any, value: Any, other: Any) -> Any:
    """`value`, which may be a tuple, in as many lanes as `other` has."""
    result = _shared_type(value, value, other)

    def code(context: Any, builder: Any, _: Any, arguments: list[Any]) -> Any:
        return _chosen(context, builder, cgutils.true_bit, (result, value, value), arguments[0], arguments[0])

    return result(value, other), code


@built_in
def in_any_lane(typing: Any, mask: Any) -> Any:
    def code(context: Any, builder: Any, _: Any, arguments: list[Any]) -> Any:
        if not isinstance(mask, Lanes):
            return arguments[0]
        return builder.icmp_unsigned("!=", builder.bitcast(arguments[0], ir.IntType(WIDTH)), ir.IntType(WIDTH)(0))

    return types.boolean(mask), code


@built_in
def lane_numbers(typing: Any) -> Any:
    """0, 1, 2 and so on."""
    return Lanes(types.int32)(), lambda *_: ir.Constant(ir.VectorType(WORD, WIDTH), list(range(WIDTH)))


@built_in
def width_of(typing: Any, value: Any) -> Any:
    return types.int32(value), lambda *_: WORD(WIDTH if isinstance(value, Lanes) else 1)


def _conversion(dtype: Any, of_lanes: str, of_plain: Any = None) -> Callable[..., Any]:
    """With `of_plain`, a plain number is first made one of that type, and then treated as lanes are."""

    def typer(typing: Any, value: Any) -> Any:
        result = like(dtype, value)

        def code(context: Any, builder: Any, _: Any, arguments: list[Any]) -> Any:
            if not isinstance(value, Lanes):
                if of_plain is None:
                    return context.cast(builder, arguments[0], value, dtype)
                arguments = [context.cast(builder, arguments[0], value, of_plain)]
            return getattr(builder, of_lanes)(arguments[0], context.get_value_type(result))

        return result(value), code

    return built_in(typer)


# From an integer below 2³¹, from a float by dropping its fraction, and from 32 bits to 64.
as_float, as_int = _conversion(types.float32, "sitofp", types.int32), _conversion(types.int32, "fptosi")
widened = _conversion(types.uint64, "zext")
# The same 32 bits, read as another type.
float_bits = _conversion(types.int32, "bitcast", types.float32)
from_bits = _conversion(types.float32, "bitcast", types.uint32)


@built_in
def floor(typing: Any, value: Any) -> Any:
    name = f"floor.v{WIDTH}f32" if isinstance(value, Lanes) else "floor.f32"
    result = like(types.float32, value)
    return result(result), lambda context, builder, _, args: llvm_call(builder, name, args[0].type, args)


def halves(builder: Any, value: Any) -> list[Any]:
    """The low and the high words of 64-bit numbers."""
    if not isinstance(value.type, ir.VectorType):
        return [builder.trunc(part, WORD) for part in (value, builder.lshr(value, value.type(32)))]
    words = builder.bitcast(value, ir.VectorType(WORD, 2 * WIDTH))
    return [shuffled(builder, words, words, list(range(half, 2 * WIDTH, 2))) for half in (0, 1)]


@built_in
def both_words(typing: Any, value: Any) -> Any:
    """The low and the high word of a 64-bit number."""
    result = types.UniTuple(like(types.uint32, value), 2)
    wide = like(types.uint64, value)
    return result(wide), lambda context, builder, _, args: context.make_tuple(builder, result, halves(builder, args[0]))
