"""What a compiled function does, apart from its docstring and how its lines are laid out."""

import dis
from bisect import bisect_left
from collections.abc import Iterator
from types import CodeType
from typing import Any

IDLE = {"NOP", "EXTENDED_ARG", "CACHE"}
NOTES = {"__doc__", "__firstlineno__"}  # which a class's body stores
CONSTANT = {dis.opname[number] for number in dis.hasconst}
GOTOS = {"JUMP_FORWARD", "JUMP_BACKWARD"}


def steps(code: CodeType) -> list[tuple[Any, ...]]:
    """Its instructions with their arguments by value, and then its `try` blocks."""
    kept: list[dis.Instruction] = []
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME" and step.argval in NOTES:
            kept.pop()
        elif step.opname not in IDLE:
            kept.append(step)
    offsets = [step.offset for step in kept]

    def index(offset: int) -> int:
        return bisect_left(offsets, offset)

    def described(step: dis.Instruction) -> tuple[str, Any]:
        if step.opname in CONSTANT:
            return step.opname, code.co_consts[step.arg or 0]
        if step.opcode not in dis.hasjrel:
            return step.opname, f"{step.argrepr or step.arg}"
        target = index(step.argval)
        if kept[target].opname in GOTOS:  # the compiler skips it only within one line
            target = index(kept[target].argval)
        return step.opname.replace("_FORWARD", "").replace("_BACKWARD", ""), target

    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    blocks = [(index(each.start), index(each.end), index(each.target)) for each in entries]
    return [*map(described, kept), *(block for block in blocks if block[0] < block[1])]


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the functions and classes within it too."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)
