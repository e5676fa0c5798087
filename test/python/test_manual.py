"""Runs the manual: a page's `python` blocks, then its `sh` blocks.

The output must hold each line of the `text` blocks. A `console` block, which installs or
measures something, is not run.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import EXAMPLES

ROOT = EXAMPLES.parent


def get_blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if get_blocks(page, "(?:sh|python)")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    (tmp_path / "build").symlink_to(Path(shutil.which("qat")).parents[1])
    output = ""
    for language, command in (("python", [sys.executable, "-c"]), ("sh", ["bash", "-exc"])):
        script = get_blocks(page, language)
        done = subprocess.run([*command, script], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        output += done.stdout
    assert set(get_blocks(page, "text").splitlines()) <= set(output.splitlines())
