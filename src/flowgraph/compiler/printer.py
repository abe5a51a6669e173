"""The tensor form as text, at any stage."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from flowgraph.compiler import expr
from flowgraph.compiler.expr import Expr, Size, Tensor, holds
from flowgraph.compiler.forms import (
    Assign,
    Callback,
    Check,
    Compute,
    Count,
    For,
    Kernel,
    KernelCall,
    Nest,
    Prefetch,
    Share,
    Sort,
    Statement,
    Step,
    Store,
    TensorBlock,
    TensorBranch,
    TensorLoop,
    TensorProgram,
    While,
    walk,
)
from flowgraph.compiler.sites import Delegation, Failure
from flowgraph.ir.dtypes import name_of

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "fdiv": "/", "floordiv": "//", "mod": "%", "and": "&", "or": "|", "xor": "^",
    "lt": "<", "le": "<=", "eq": "==", "shl": "<<", "shr": ">>",
}  # fmt: skip
# A value that is used twice is written out twice, so a longer one is cut short.
_LONGEST = 400
_COUNTERS = "ijklmpq"


def show(program: TensorProgram) -> str:
    printer = _TensorPrinter()
    printer.line(0, f"program({printer.declared(program.inputs)}):")
    printer.block(1, program.block, "return")
    lines = printer.lines
    for kernel in dict.fromkeys(step.kernel for step in walk(program.block) if isinstance(step, KernelCall)):
        (printer := _TensorPrinter()).kernel(kernel)
        lines += ["", *printer.lines]
    return "\n".join(lines)


class _TensorPrinter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Tensor | Expr, str] = {}
        self._taken = set(_COUNTERS)
        self._spellings: dict[str, Iterator[str]] = {}
        # The text of each expression in the present step, and how many counters that has had.
        self._texts: dict[Expr, str] = {}
        self._counters = 0

    def line(self, depth: int, text: str) -> None:
        self.lines.append("    " * depth + text)

    def name(self, thing: Tensor | Expr) -> str:
        if thing not in self._names:
            hint = "v" if isinstance(thing, Expr) else "n" if thing.name == "size" else thing.name
            stem = re.sub(r"\W+", "_", hint.rpartition("/")[2], flags=re.ASCII).strip("_").lower()[:24] or "t"
            names = self._spellings.setdefault(stem, (f"{stem}{n if n > 1 else ''}" for n in itertools.count(1)))
            self._names[thing] = name = next(each for each in names if each not in self._taken)
            self._taken.add(name)
        return self._names[thing]

    def names(self, tensors: Iterable[Tensor]) -> str:
        return ", ".join(
            self.text(each[()]) if each.constant is not None and not each.ndim else self.name(each) for each in tensors
        )

    def texts(self, values: Iterable[Size]) -> str:
        return ", ".join(map(self.text, values))

    def declared(self, tensors: Iterable[Tensor]) -> str:
        return ", ".join(f"{self.name(each)}: {name_of(each.dtype)}[{self.texts(each.shape)}]" for each in tensors)

    def ranges(self, counters: Sequence[Expr]) -> str:
        return " for " * bool(counters) + ", ".join(
            f"{self.text(each)} < {self.text(each.args[0])}" for each in counters
        )

    def text(self, value: Size) -> str:
        if isinstance(value, int) or value.op == "team":
            return str(value if isinstance(value, int) else value.data)
        if not value.args:
            return _number(value) if value.op == "const" else self.name(value)
        if value not in self._texts:
            text = self._spelled(value)
            self._texts[value] = text if len(text) <= _LONGEST else text[:_LONGEST] + "..."
        return self._texts[value]

    def operand(self, value: Expr) -> str:
        return f"({self.text(value)})" if value.op in _INFIX or value.op in ("poly", "select") else self.text(value)

    def _spelled(self, value: Expr) -> str:
        op, args = value.op, value.args
        if op == "index":
            primes, letter = divmod(self._counters, len(_COUNTERS))
            self._counters += 1
            return _COUNTERS[letter] + "'" * primes
        if op in ("load", "flat"):
            place = self.name(value.data) + f"[{'@' * (op == 'flat')}{self.texts(args[1:])}]" * bool(args[1:])
            return place if holds(args[0]) else f"({place} if {self.text(args[0])})"
        if op == "poly":
            rows = sorted(expr.terms_of(value).items(), key=lambda row: not row[0])
            terms = ("*".join([str(n)] * (n != 1 or not atoms) + list(map(self.operand, atoms))) for atoms, n in rows)
            return re.sub(r"(^|(?<=\+ ))-1\*", "-", " + ".join(terms)).replace("+ -", "- ")
        if op in _INFIX:
            return f"{self.operand(args[0])} {_INFIX[op]} {self.operand(args[1])}"
        if op == "select":
            return f"{self.operand(args[1])} if {self.operand(args[0])} else {self.operand(args[2])}"
        if op == "reduce":
            return f"{'sum' if value.data == 'add' else value.data}({self.text(args[0])}{self.ranges(args[1:])})"
        if op in ("trusted", "counted"):
            return self.operand(args[0])
        return f"{name_of(value.dtype) if op == 'cast' else op}({self.texts(args)})"

    def statements(self, depth: int, body: Sequence[Statement]) -> None:
        for each in body:
            if isinstance(each, Store | Assign):
                ranges = self.ranges(each.counters) if isinstance(each, Store) else ""
                self.line(depth, f"{self.text(each.place)} = {self.text(each.value)}{ranges}")
            elif isinstance(each, Prefetch):
                self.line(depth, f"prefetch {self.text(each.place)}")
            elif isinstance(each, Sort):
                self.line(depth, f"sort({self.texts([each.place, each.count, each.first, each.end])})")
            else:
                word = "while" if isinstance(each, While) else "if"
                self.line(
                    depth,
                    (self.ranges([each.counter])[1:] if isinstance(each, For) else f"{word} {self.text(each.test)}")
                    + ":",
                )
                self.statements(depth + 1, each.body)

    def kernel(self, kernel: Kernel) -> None:
        self.line(0, f"{kernel.name}({self.names(kernel.parameters)}):")
        self.statements(1, kernel.body)

    def block(self, depth: int, block: TensorBlock, word: str) -> None:
        for step in block.steps:
            self.step(depth, step)
        if block.results:
            self.line(depth, f"{word} {self.names(block.results)}")

    def step(self, depth: int, step: Step) -> None:
        self._texts, self._counters = {}, 0
        match step:
            case Compute(_, outputs, counters, values):
                places = self.texts(
                    each.at(counters)
                    if each.size == 1
                    else expr.node("load", each.dtype, (expr.number(True, bool), *counters), each)
                    for each in outputs
                )
                self.line(depth, f"{places} = {self.texts(values)}{self.ranges(counters)}")
            case Nest(_, [output], {}, [Store() as only]) if not output.ndim and not step.sources:
                self.statements(depth, [only])
            case Nest() | KernelCall():
                sources = "".join(f", reusing {self.name(old)}" for old in step.sources.values())
                how = f" = {step.kernel.name}({self.names(step.arguments)})" if isinstance(step, KernelCall) else ""
                self.line(depth, f"{self.declared(step.outputs)}{how}{sources}{':' * isinstance(step, Nest)}")
                self.statements(depth + 1, step.body if isinstance(step, Nest) else [])
            case Share(outputs, source, offset):
                self.line(
                    depth, f"{self.declared(outputs)} = the memory of {self.name(source)} from {self.text(offset)}"
                )
            case Check(test, site):
                self.line(
                    depth,
                    f"check {self.text(test)}"
                    + (f"  # {site.step.culprit.name!a}" if isinstance(site, Failure) else ""),
                )
            case Callback(site, inputs, results):
                what = site.step.node.op.name if isinstance(site, Delegation) and site.step else "convert"
                self.line(depth, f"{self.declared(results)} = python {what}({self.names(inputs)})")
            case Count(tensor, change):
                self.line(depth, f"{'retain' if change > 0 else 'release'} {self.name(tensor)}")
            case TensorBranch(test, then, otherwise, outputs):
                self.line(depth, f"{self.declared(outputs)}{' = ' * bool(outputs)}if {self.text(test)}:")
                self.block(depth + 1, then, "give")
                self.line(depth, "else:")
                self.block(depth + 1, otherwise, "give")
            case TensorLoop():
                self.line(depth, f"loop with {self.declared(step.carried)} = {self.names(step.initial)}:")
                self.block(depth + 1, step.head, "")
                self.line(depth + 1, f"if {self.text(step.test)}:")
                self.block(depth + 2, step.body, "continue with")
                self.line(depth + 1, "else:")
                self.block(depth + 2, step.end, f"break with {self.names(step.outputs)} =")


def _number(value: Expr) -> str:
    if value.lanes == 1:
        return str(value.data[()])
    is_ramp = value.dtype.kind == "i" and (np.diff(value.data) == 1).all()
    return f"<{value.data[0]}..{value.data[-1]}>" if is_ramp else f"<{' '.join(map(str, value.data))}>"
