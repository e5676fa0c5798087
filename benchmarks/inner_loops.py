"""Estimates the innermost loop of an 8-bit product on AArch64 CPUs, with llvm-mca.

qat's tools and llvm-mca-22 must be on PATH.
"""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

ROWS, DEPTH, COLUMNS = 196, 512, 512
PRODUCTS = {"sdot": 16, "usmmla": 32}
CPUS = ["cortex-a76", "neoverse-n1", "neoverse-v1", "neoverse-v2"]
TRIPS = 200


def write_product(path: Path) -> None:
    weights = np.random.default_rng(0).integers(-127, 128, (DEPTH, COLUMNS), np.int8)
    x, w = f"tensor<{ROWS}x{DEPTH}x!x>", f"tensor<{DEPTH}x{COLUMNS}x!w>"
    y, stored = f"tensor<{ROWS}x{COLUMNS}xi32>", w.replace("!w", "i8")
    path.write_text(f"""
        !x = !quant.uniform<u8:f32, 0.5:3>
        !w = !quant.uniform<i8:f32, 0.5>
        func.func @main(%x: {x}) -> {y} {{
          %w = qat.constant dense<"0x{weights.tobytes().hex()}"> : {stored} as {w}
          %y = qat.matmul %x, %w : ({x}, {w}) -> {y}
          return %y : {y}
        }}""")


def count_products(code: str) -> int:
    return sum(count * code.count(f"\t{name}\t") for name, count in PRODUCTS.items())


def estimate(model: Path, cpu: str) -> float:
    """Multiply-adds a cycle."""
    assembly = model.with_suffix(".s")
    target = ["--target=aarch64-linux-gnu", f"--cpu={cpu}"]
    subprocess.run(["qat", "compile", model, "-o", assembly, *target], check=True)
    loops = re.finditer(r"(\.LBB\w+):\n(?:\t.*\n)*?\t\S+\t.*\1\n", assembly.read_text())
    loop = max((match[0] for match in loops), key=count_products)
    command = ["llvm-mca-22", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={TRIPS}"]
    report = subprocess.run(command, input=loop, capture_output=True, text=True, check=True).stdout
    [cycles] = re.findall(r"Total Cycles: +(\d+)", report)
    return TRIPS * count_products(loop) / int(cycles)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "product.mlir")
        write_product(model)
        print("| CPU | Multiply-adds a cycle |\n|---|---|")
        for cpu in CPUS:
            print(f"| {cpu} | {estimate(model, cpu):.1f} |")


if __name__ == "__main__":
    main()
