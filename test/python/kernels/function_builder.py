"""Writes functions of typed qat ops as text, with data for their inputs."""

from dataclasses import dataclass, replace

import numpy as np

DTYPES = {
    "f32": np.float32,
    "f64": np.float64,
    "f16": np.float16,
    "i1": np.bool_,
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Levels:
    """A per-tensor quantized element type."""

    lowest: int
    highest: int
    zero_point: int = 0
    scale: float = 0.125

    @property
    def storage(self):
        bits = 8 if self.highest - self.lowest < 256 else 16
        return f"i{bits}" if self.lowest < 0 else f"ui{bits}"

    @property
    def magnitude(self):
        return max(self.highest - self.zero_point, self.zero_point - self.lowest)

    def __str__(self):
        name = self.storage.replace("ui", "u")
        limits = f"<{self.lowest}:{self.highest}>"
        return f"!quant.uniform<{name}{limits}:f32, {self.scale:e}:{self.zero_point}>"


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    element: object
    dynamic: frozenset = frozenset()

    @property
    def type(self):
        sizes = ["?" if axis in self.dynamic else size for axis, size in enumerate(self.shape)]
        return f"tensor<{''.join(f'{size}x' for size in sizes)}{self.element}>"


def array_attribute(values):
    return f"array<i64: {', '.join(map(str, values))}>" if len(values) else "array<i64>"


class Function:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.arguments, self.data, self.lines, self.results = [], [], [], []

    def between(self, lowest, highest):
        return int(self.rng.integers(lowest, highest + 1))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def draw(self, shape, element):
        if isinstance(element, Levels):
            # The extremes are where an instruction could saturate.
            inner = self.rng.integers(element.lowest, element.highest + 1, shape)
            extreme = self.rng.choice([element.lowest, element.highest], shape, p=[0.3, 0.7])
            values = np.where(self.rng.random(shape) < self.pick(0.1, 0.9), extreme, inner)
            return values.astype(DTYPES[element.storage])
        if element[0] == "f":
            return np.asarray(self.rng.normal(size=shape)).astype(DTYPES[element])
        return np.asarray(
            self.rng.integers(*((0, 2) if element == "i1" else (-99, 99)), shape)
        ).astype(DTYPES[element])

    def argument(self, shape, element="f32", dynamic=(), data=None):
        value = Value(f"%a{len(self.arguments)}", tuple(shape), element, frozenset(dynamic))
        self.arguments.append(value)
        self.data.append(self.draw(shape, element) if data is None else data)
        return value

    def define(self, text, shape, element, dynamic=()):
        """Adds an op; `{type}` in its text stands for the result's type."""
        value = Value(f"%v{len(self.lines)}", tuple(shape), element, frozenset(dynamic))
        self.lines.append(f"{value.name} = {text.replace('{type}', value.type)}")
        return value

    def constant(self, shape, element="f32", data=None):
        storage = getattr(element, "storage", element)
        data = self.draw(shape, element) if data is None else np.asarray(data, DTYPES[storage])
        stored = Value("", tuple(shape), storage).type
        text = f'qat.constant dense<"0x{data.tobytes().hex()}"> : {stored}'
        return self.define(text + " as {type}" * (storage != element), shape, element)

    def op(self, name, operands, shape=None, element=None, dynamic=None, **attributes):
        """Adds an op with the common syntax; the result is like the first operand by default."""
        first = operands[0]
        listed = ", ".join(
            f"{key} = {value if isinstance(value, int) else array_attribute(value)}"
            for key, value in attributes.items()
            if value is not None
        )
        names = ", ".join(operand.name for operand in operands)
        types = ", ".join(operand.type for operand in operands)
        return self.define(
            f"qat.{name} {names} {{{listed}}} : ({types}) -> {{type}}",
            first.shape if shape is None else shape,
            element or first.element,
            first.dynamic if dynamic is None else dynamic,
        )

    def convert(self, name, operand, element=None, shape=None, attributes=""):
        """Adds an op with the syntax `: from to to`."""
        text = f"qat.{name} {operand.name} {attributes} : {operand.type} to {{type}}"
        result = replace(operand, element=element or operand.element)
        return self.define(
            text, result.shape if shape is None else shape, result.element, result.dynamic
        )

    def requantize(self, terms, levels):
        """Adds a requantization of (tensor, typical magnitude) pairs that fills `levels`."""
        first, span = terms[0][0], levels.highest - levels.lowest
        channels = self.pick((), first.shape[-1:])
        factors = [
            self.constant(channels, data=self.rng.uniform(0.1, 0.5, channels) * span / magnitude)
            for _, magnitude in terms
        ]
        offset = self.constant(
            channels, data=self.rng.uniform(levels.lowest, levels.highest, channels)
        )
        inputs = [value for value, _ in terms]
        names, types = (
            [", ".join(getattr(value, field) for value in group) for group in (inputs, factors)]
            for field in ("name", "type")
        )
        lowest = self.pick(levels.lowest, levels.lowest + span // 4)
        text = (
            f"qat.requantize ({names[0]}) times ({names[1]}) plus {offset.name} "
            f"within [{lowest}, {levels.highest}] "
            f": ({types[0]}), ({types[1]}), {offset.type} -> {{type}}"
        )
        return self.define(text, first.shape, levels, first.dynamic)

    def output(self, value, tolerance=0.0):
        """Returns `value`; `tolerance` is a share of its largest magnitude."""
        self.results.append((value, tolerance))

    def __str__(self):
        def ports(values, stem, named):
            return ", ".join(
                f'{value.name + ": " if named else ""}{value.type} {{qat.name = "{stem}{index}:0"}}'
                for index, value in enumerate(values)
            )

        results = [value for value, _ in self.results]
        names = ", ".join(value.name for value in results)
        types = ", ".join(value.type for value in results)
        header = (
            f"func.func @main({ports(self.arguments, 'x', True)}) -> ({ports(results, 'y', False)})"
        )
        return "\n  ".join([header + " {", *self.lines, f"return {names} : {types}"]) + "\n}\n"
