"""Runs `qat` as a user would."""

import resource
import subprocess
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"


def qat(*words, stdin=b"", limited=False, memory=4 << 30):
    """Under `limited`, the command has 10 seconds and `memory` bytes of address space."""

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    done = subprocess.run(
        ["qat", *map(str, words)],
        input=stdin,
        capture_output=True,
        preexec_fn=limit if limited else None,
    )
    done.stderr = done.stderr.decode()
    return done


def run(folder, model, *words, output="", stdin=b""):
    """The one output of `qat run --interpret`, which must print nothing."""
    path = folder / "result.npy"
    target = f"{output}={path}" if output else path
    done = qat("run", model, "--interpret", "--output", target, *words, stdin=stdin)
    assert (done.returncode, done.stderr) == (0, "")
    return np.load(path)


def refusal(*words, **options):
    """The one error line of a command that must fail on bad input."""
    done = qat(*words, **options)
    errors = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    assert (done.returncode, len(errors)) == (1, 1), done.stderr
    return errors[0]


def save(folder, array, name="x.npy"):
    np.save(folder / name, array)
    return folder / name
