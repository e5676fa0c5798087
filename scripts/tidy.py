"""Runs clang-tidy on every C++ source of a build: tidy.py BUILD_FOLDER SOURCE...

Nearly all of clang-tidy's time goes to MLIR's headers, so sources that compile with the same flags
are checked as one unit. A unit whose sources clash is split until they do not.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = ["clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]


def read_flags(build: Path) -> dict[Path, tuple[str, ...]]:
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        unit = Path(entry["file"])
        # A batch of a unity build includes its sources.
        batch = (
            re.findall('#include "(.*)"', unit.read_text()) if unit.parent.name == "Unity" else []
        )
        for source in batch or [unit]:
            flags[Path(source).resolve()] = tuple(words[1 : words.index("-o")])
    return flags


def check(sources: list[Path], flags: tuple[str, ...], build: Path) -> str:
    """Returns the findings."""
    if not flags:
        # clang-tidy guesses the flags of a source that the build leaves out.
        command = [*TIDY, "-p", str(build), *map(str, sources)]
        done = subprocess.run(command, capture_output=True, text=True)
    else:
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
            unit.writelines(f'#include "{source}"\n' for source in sources)
            unit.flush()
            done = subprocess.run([*TIDY, unit.name, "--", *flags], capture_output=True, text=True)
    if len(sources) > 1 and "[clang-diagnostic-error]" in done.stdout:
        half = len(sources) // 2
        return check(sources[:half], flags, build) + check(sources[half:], flags, build)
    return done.stdout + done.stderr if done.returncode else ""


def main() -> int:
    build, *sources = (Path(word).resolve() for word in sys.argv[1:])
    flags = read_flags(build)
    units = defaultdict(list)
    for source in sorted(sources):
        units[Path(*source.relative_to(ROOT).parts[:2]), flags.get(source, ())].append(source)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        findings = "".join(pool.map(lambda key: check(units[key], key[1], build), units))
    print(findings, end="")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main())
