"""A node with a damaged attribute, operand or shape converts or gets an error; nothing crashes.

QAT_MUTANTS sets how many are tried for each group of ops.
"""

import os
import random
import re
import subprocess

import pytest
from graph_runner import Model, run_tool
from op_cases import CASES

NUMBERS = [0, 0, 1, -1, 2, -2, 3, 5, -7, 33, 65536, 2**31 - 1, -(2**31)]
WIDE_NUMBERS = [*NUMBERS, 2**40, 2**63 - 1, -(2**63)]
SHAPES = ["", "0", "1", "?", "2x0", "?x?", "1x1x1x1", "?x?x?x?", "2x0x3x0", "1x99999x99999x2"]
ATTRIBUTES = ["true", '"SAME"', '"NCHW"', "[]", "[1]", "[0, 0, 0, 0]", "1.5 : f32", "i1"]


def damage(line, generator):
    """Changes one thing in the text of a node."""

    def change(pattern, options):
        spots = list(re.finditer(pattern, line))
        if not spots:
            return line
        start, end = generator.choice(spots).span(1)
        return f"{line[:start]}{generator.choice(options)}{line[end:]}"

    if '"Placeholder"' in line:
        return generator.choice(
            [change(r"shape<(.*?)>", SHAPES), change(r"x(\d+)", [0, 1, 7, "?"])]
        )
    if '"Const"' in line:
        other = [f"dense<{n}> : tensor<{shape}i64>" for n in WIDE_NUMBERS for shape in ["", "2x"]]
        other += [
            "dense<> : tensor<0xi32>",
            "dense<1.0> : tensor<f32>",
            "dense<1> : tensor<2x2xi32>",
        ]
        value = change(r"value = (dense.*? : tensor<.*?>)", other)
        value = re.sub(r"(tensor<(?:\d+x)*(\w+)>\} : \(\) -> tensor<\*x)\w+", r"\1\2", value)
        entry = change(r"(?:dense<|\[|, )(-?\d+)(?=[,\]>].*i(?:32|64)>\})", NUMBERS)
        return generator.choice([value, entry, entry])
    number = change(r"(?:= |\[|, )(-?\d+)(?= : i64|[,\]])", WIDE_NUMBERS)
    return generator.choice(
        [number, number, change(r'\w = ("\w*"|\[.*?\]|true|false)', ATTRIBUTES)]
    )


def make_mutant(nodes, generator):
    """One node with all that it needs, of which a few are damaged."""
    names, pending = [], [generator.choice(list(nodes))]
    while pending:
        if (name := pending.pop(0)) not in names:
            names.append(name)
            pending += re.findall(r"%[\w.$-]+", nodes[name])[1:]
    lines = [nodes[name] for name in names]
    for index in generator.choices(range(min(len(lines), 5)), k=generator.choice([1, 1, 2])):
        lines[index] = damage(lines[index], generator)
    text = "\n".join(lines)
    # A constant may have changed its dtype.
    for name, dtype in re.findall(r'(%\S+) = .*"Const".*tensor<\*x(\w+)>$', text, re.MULTILINE):
        text = "\n".join(retype(line, name, dtype) for line in text.splitlines())
    return f"qat.graph version 1 producer 1000 {{\n{text}\n}}\n"


def retype(line, name, dtype):
    match = re.search(r'"\((%.*?)\).* : \((.*?)\) ->', line)
    if not match:
        return line
    pairs = zip(match[1].split(", "), match[2].split(", "), strict=True)
    types = ", ".join(f"tensor<*x{dtype}>" if operand == name else old for operand, old in pairs)
    return line[: match.start(2)] + types + line[match.end(2) :]


@pytest.mark.parametrize("function", CASES)
def test_damaged_nodes(function, tmp_path):
    path = Model().build(function).save(tmp_path)
    lines = run_tool("qat-translate", "--import-graphdef", path).decode().splitlines()
    nodes = {re.search(r"%[\w.$-]+", line)[0]: line for line in lines if "= qat.node" in line}
    generator = random.Random(0)
    count = int(os.environ.get("QAT_MUTANTS", "100"))
    source = tmp_path / "mutants.mlir"
    source.write_text("// -----\n".join(make_mutant(nodes, generator) for _ in range(count)))
    passes = ["--qat-freeze", "--qat-convert-to-func", "--mlir-elide-elementsattrs-if-larger=8"]
    done = subprocess.run(
        ["qat-opt", source, "--split-input-file", *passes], capture_output=True, text=True
    )
    assert done.returncode == 1, done.stderr[-3000:]
    converted, refused = done.stdout.count("func.func"), done.stderr.count(": error: ")
    assert converted + refused == count
    # The verifier would describe the op that it rejects.
    assert "see current operation" not in done.stderr
    assert converted > 0
