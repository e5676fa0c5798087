"""The folders of `lib` depend on each other only as docs/architecture.md says."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SECTION = (ROOT / "docs" / "architecture.md").read_text().split("## The folders")[1].split("##")[0]
ORDER = re.findall(r"^\| `(\w+)` \|", SECTION, re.M)


def read_sources(folder):
    parents = ROOT / "lib" / folder, ROOT / "include" / "qat" / folder
    files = [file for parent in parents for file in parent.rglob("*.*")]
    return "".join(file.read_text() for file in files if file.suffix in (".cpp", ".h", ".td"))


def test_every_folder_is_listed():
    assert set(ORDER) == {path.name for path in (ROOT / "lib").iterdir() if path.is_dir()}


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_uses_only_earlier_ones(folder):
    used = set(re.findall(r'include "qat/(\w+)/', read_sources(folder)))
    assert folder in used and used <= set(ORDER[: ORDER.index(folder) + 1])


@pytest.mark.parametrize("folder", ["Codegen", "Interpreter", "Quantization", "Target"])
def test_no_op_of_tensorflow_is_spelled(folder):
    tables = "".join(file.read_text() for file in (ROOT / "lib/TensorFlow/Ops").iterdir())
    ops = set(re.findall(r'\{"([A-Z]\w+)",', tables))
    assert len(ops) > 100 and not ops & set(re.findall(r'"(\w+)"', read_sources(folder)))
