"""Runs the `sh` blocks of the manual. The output must hold each line of the `text` blocks."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from command_line import EXAMPLES

PAGES = [
    "README.md",
    "docs/accuracy.md",
    "docs/c-api.md",
    "docs/command-line.md",
    "docs/embedding.md",
    "docs/other-runtimes.md",
]


@pytest.mark.parametrize("page", PAGES)
def test_page(page, tmp_path):
    def get_blocks(language):
        text = (EXAMPLES.parent / page).read_text()
        return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL))

    (tmp_path / "examples").symlink_to(EXAMPLES)
    (tmp_path / "build").symlink_to(Path(shutil.which("qat")).parents[1])
    script = get_blocks("sh")
    done = subprocess.run(["bash", "-exc", script], cwd=tmp_path, capture_output=True, text=True)
    assert script and done.returncode == 0, done.stderr
    assert set(get_blocks("text").splitlines()) <= set(done.stdout.splitlines())
