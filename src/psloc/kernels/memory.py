"""How lanes, or plain numbers, are read from tables and kept in banks.

A bank is a record that holds up to a fixed number of tuples, with one row of 32-bit words for each of their numbers.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from psloc.kernels.jit import Record, inline
from psloc.kernels.lanes import REGISTER, WIDTH, WORD, Lanes, built_in, halves, like, llvm_call, shuffled

_WORDS = ir.VectorType(WORD, WIDTH)


def _check(context: Any, builder: Any, array: Any, last: Any) -> None:
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, builder.sext(last, array.nitems.type), array.nitems)


def _address(context: Any, builder: Any, array: Any, index: Any, kind: Any, count: int) -> Any:
    """Of `count` elements from a flat index on, as a pointer to `kind`."""
    _check(context, builder, array, index)
    _check(context, builder, array, builder.add(index, WORD(count - 1)))
    return builder.bitcast(builder.gep(array.data, [builder.zext(index, ir.IntType(64))]), kind.as_pointer())


def _flat_index(context: Any, builder: Any, array: Any, kinds: Any, indices: Any) -> Any:
    """Indices that are left out at the end count as 0."""
    wanted = like(types.int32, *kinds)
    flat = context.cast(builder, WORD(0), types.int32, wanted)
    for axis, size in enumerate(cgutils.unpack_tuple(builder, array.shape)):
        flat = builder.mul(flat, context.cast(builder, size, types.intp, wanted))
        if axis < len(kinds):
            flat = builder.add(flat, context.cast(builder, builder.extract_value(indices, axis), kinds[axis], wanted))
    return flat


def _each_lane(builder: Any, value: Any) -> list[Any]:
    """Through memory, which takes fewer instructions than picking lanes from a register."""
    if not isinstance(value.type, ir.VectorType):
        return [value]
    memory = cgutils.alloca_once_value(builder, value)
    # An empty piece of assembly hides where the pointer leads, or LLVM would go back to the register.
    pointer = value.type.element.as_pointer()
    first = builder.asm(ir.FunctionType(pointer, [pointer]), "", "=r,0", [builder.bitcast(memory, pointer)], False)
    return [builder.load(builder.gep(first, [WORD(lane)])) for lane in range(WIDTH)]


def _joined(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        places = list(range(2 * parts[0].type.count))
        parts = [shuffled(builder, a, b, places) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _looking_up(count: int) -> Any:
    """Each lane loads its neighbouring words at once, where a processor's own gather would load each word apart."""

    def typer(typing: Any, table: Any, indices: Any) -> Any:
        word = like(table.dtype, *indices)
        result = types.UniTuple(word, count) if count > 1 else word

        def code(context: Any, builder: Any, _: Any, arguments: list[Any]) -> Any:
            array = context.make_array(table)(context, builder, arguments[0])
            element = context.get_value_type(table.dtype)
            flat = _each_lane(builder, _flat_index(context, builder, array, indices, arguments[1]))
            rows = [_address(context, builder, array, index, ir.VectorType(element, count), count) for index in flat]
            loaded = _joined(builder, [builder.load(row, align=table.dtype.bitwidth // 8) for row in rows])
            if isinstance(word, Lanes):
                words = [shuffled(builder, loaded, loaded, list(range(n, count * WIDTH, count))) for n in range(count)]
            else:
                words = [builder.extract_element(loaded, WORD(n)) for n in range(count)]
            return context.make_tuple(builder, result, words) if count > 1 else words[0]

        return result(table, indices), code

    return built_in(typer)


# One, two or four neighbouring elements of a contiguous table, from a tuple of indices.
look_up, look_up_two, look_up_four = map(_looking_up, (1, 2, 4))


def bank_type(example: Any, size: int) -> np.dtype:
    """For tuples like `example`, whose numbers have the types to be stored. For lanes, `size` is whole groups."""

    def words(value: Any) -> int:
        return sum(map(words, value)) if isinstance(value, tuple) else value.itemsize // 4

    rows = ("words", np.uint32, (words(example), size))
    return np.dtype([("count", np.int32), ("overflowed", np.int32), ("rest_of_cache_line", np.int32, (14,)), rows])


def _words_of(context: Any, builder: Any, kind: Any, value: Any, mask: Any) -> Iterator[Any]:
    """Numba widens integers as it goes, so only one that its NamedTuple declares as np.uint64 takes two words."""
    declared = list(getattr(getattr(kind, "instance_class", None), "__annotations__", {}).values())
    for index, member in enumerate(kind):
        part = builder.extract_value(value, index)
        if isinstance(member, types.BaseTuple):
            yield from _words_of(context, builder, member, part, mask)
        elif declared and declared[index] is np.uint64:
            yield from halves(builder, part)
        else:
            dtype = types.float32 if isinstance(getattr(member, "dtype", member), types.Float) else types.int32
            word = context.cast(builder, part, member, like(dtype, mask))
            yield builder.bitcast(word, _WORDS if isinstance(mask, Lanes) else WORD)


@built_in
def _append(typing: Any, rows: Any, start: Any, mask: Any, values: Any) -> Any:
    """Returns where it wrote, which is before `start` if the rows are full, and where that ends."""
    result, width = types.UniTuple(types.int32, 2), WIDTH if isinstance(mask, Lanes) else 1

    def code(context: Any, builder: Any, _: Any, arguments: list[Any]) -> Any:
        array = context.make_array(rows)(context, builder, arguments[0])
        words = list(_words_of(context, builder, values, arguments[3], mask))
        assert len(words) == rows.shape[0], f"{values} does not fit its bank"
        last = WORD(rows.shape[1] - width)
        first = builder.select(builder.icmp_signed("<", arguments[1], last), arguments[1], last)
        place = first
        for chosen, *part in zip(*(_registers(builder, value) for value in (arguments[2], *words)), strict=True):
            size = getattr(chosen.type, "count", 1)
            bits = builder.zext(builder.bitcast(chosen, ir.IntType(size)), WORD)
            if size > 1:
                order = _chosen_lanes(context, builder, chosen, bits)
                part = [_in_order(builder, word, order) for word in part]
            for row, word in enumerate(part):
                index = builder.add(place, WORD(row * rows.shape[1]))
                builder.store(word, _address(context, builder, array, index, word.type, size), align=4)
            place = builder.add(place, builder.ctpop(bits))
        return context.make_tuple(builder, result, [first, place])

    return result(rows, types.int32, mask, values), code


def _registers(builder: Any, value: Any) -> list[Any]:
    if not isinstance(value.type, ir.VectorType):
        return [value]
    return [shuffled(builder, value, value, list(range(n, n + REGISTER))) for n in range(0, WIDTH, REGISTER)]


def _chosen_lanes(context: Any, builder: Any, mask: Any, bits: Any) -> Any:
    """The numbers of a register's chosen lanes, and then any others. Only AVX-512 has an instruction for it."""
    lanes = ir.VectorType(WORD, REGISTER)
    if REGISTER == 16:
        numbers = lanes(list(range(REGISTER)))
        return llvm_call(builder, "x86.avx512.mask.compress.v16i32", lanes, [numbers, numbers, mask])
    orders = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint8)
    table = context.insert_unique_const(builder.module, "chosen_lanes", cgutils.make_bytearray(orders.tobytes()))
    row = builder.gep(builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer()), [bits])
    return builder.zext(builder.load(row, align=1), lanes)


def _in_order(builder: Any, words: Any, order: Any) -> Any:
    """LLVM makes one permutation of this."""
    result = words.type(None)
    for lane in map(WORD, range(REGISTER)):
        word = builder.extract_element(words, builder.extract_element(order, lane))
        result = builder.insert_element(result, word, lane)
    return result


@inline
def push(bank: Record, mask: Any, values: Any) -> None:
    """Append the tuple of `values` in those lanes that `mask` chooses, in their order."""
    first, end = _append(bank.words, bank.count, mask, values)
    bank.overflowed |= first < bank.count
    bank.count = end


@built_in
def _read(typing: Any, rows: Any, places: Any, example: Any) -> Any:
    def type_of(kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return types.BaseTuple.from_types(list(map(type_of, kind)), getattr(kind, "instance_class", None))
        return like(kind, places)

    def code(context: Any, builder: Any, _: Any, arguments: list[Any]) -> Any:
        array, wide = context.make_array(rows)(context, builder, arguments[0]), isinstance(places, Lanes)
        if wide:
            start = builder.extract_element(arguments[1], WORD(0))
        else:
            start = context.cast(builder, arguments[1], places, types.int32)
        indices = (builder.add(start, WORD(row * rows.shape[1])) for row in range(rows.shape[0]))
        stored = (_WORDS, WIDTH) if wide else (WORD, 1)
        words = (builder.load(_address(context, builder, array, index, *stored), align=4) for index in indices)

        def value_of(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, list(map(value_of, kind)))
            word, wanted = next(words), context.get_value_type(kind)
            if getattr(kind, "dtype", kind) != types.uint64:
                return builder.bitcast(word, wanted)
            if wide:
                in_turn = [n // 2 + n % 2 * WIDTH for n in range(2 * WIDTH)]
                return builder.bitcast(shuffled(builder, word, next(words), in_turn), wanted)
            return builder.or_(builder.zext(word, wanted), builder.shl(builder.zext(next(words), wanted), wanted(32)))

        return value_of(type_of(example))

    return type_of(example)(rows, places, example), code


@inline
def read(bank: Record, places: Any, example: Any) -> Any:
    """The tuple like `example` at a place or, in lanes, those at neighbouring places."""
    return _read(bank.words, places, example)
