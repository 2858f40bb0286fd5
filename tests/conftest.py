import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.data import DATA_DIRECTORY

# Tests run in parallel, and thread pools that spin would fight over the cores. Commands inherit this.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def _fail_if_skipped_in_ci(report):
    """CI provides the real data, the broker and the browser, so a skip there hides a missing dependency."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"a skip is a failure in CI: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


@pytest.fixture(scope="session")
def data() -> Path:
    """The directory of real recordings."""
    if not DATA_DIRECTORY.is_dir():
        pytest.skip(f"the real recordings are not at {DATA_DIRECTORY}; set WAVESIGHT_DATA")
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def cli():
    """Run the command in a process of its own, as a user does."""

    def run(*arguments, ok=True, cwd=None):
        command = [sys.executable, "-m", "wavesight", *map(str, arguments)]
        environment = os.environ | {"COLUMNS": "120"}
        done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment, timeout=600)
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode == 0) == ok, done.stderr
        return done

    return run
