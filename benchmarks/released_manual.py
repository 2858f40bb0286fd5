"""Run the examples of the released manual, unchanged, against the current code.

    python -m benchmarks.released_manual [PAGE ...]

The pages come from git. This takes minutes, which is why it is not a test. It fails if any example does.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.manual import run_examples

RELEASED_COMMIT = "c9c288d"


def run_git(*arguments):
    """Return the output of a git command in this repository."""
    return subprocess.check_output(["git", *arguments], cwd=Path(__file__).parents[1], encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pages", nargs="*", help="such as docs/monitor.md; all by default")
    parser.add_argument("--commit", default=RELEASED_COMMIT)
    options = parser.parse_args()
    paths = run_git("ls-tree", "-r", "--name-only", options.commit, "README.md", "docs").splitlines()
    failure_count = 0
    for page in options.pages or [path for path in paths if path.endswith(".md")]:
        with tempfile.TemporaryDirectory() as directory:
            try:
                example_count = run_examples(run_git("show", f"{options.commit}:{page}"), Path(directory))
                print(f"{page}: {example_count} examples passed", flush=True)
            except AssertionError as error:
                failure_count += 1
                print(f"{page}: FAILED at {error}", flush=True)
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
