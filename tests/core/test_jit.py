import os
import runpy
import subprocess
import sys

import numba
import pytest

from wavesight.core import jit

MODULE_SOURCE = """
from wavesight.core.jit import compile_kernel

@compile_kernel()
def increment(value):
    return value + 1

@compile_kernel()
def increment_twice(value):
    return increment(increment(value))
"""


@pytest.fixture
def module_path(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.syspath_prepend(tmp_path / "install")
    (tmp_path / "install").mkdir()
    (path := tmp_path / "install" / "kernels.py").write_text(MODULE_SOURCE)
    yield path
    sys.modules.pop("kernels", None)


def run_kernel():
    """Import the module anew, as a new process would, and return its cache statistics."""
    sys.modules.pop("kernels", None)
    kernel = __import__("kernels").increment_twice
    assert kernel(1) == 3 and kernel.nopython_signatures
    return kernel.stats


def block_in_tree_cache(module_path):
    (module_path.parent / "__pycache__").touch()  # Unlike a permission, this also stops root.


def corrupt_machine_code(content):
    start = content.find(b"\x7fELF") + 64
    return content[:start] + b"\xcc" * 512 + content[start + 512 :]


@pytest.mark.parametrize(
    ("pattern", "corrupt"),
    [
        ("*.nbi", lambda content: b""),
        ("*.nbi", lambda content: content[: len(content) // 2]),
        ("*.nbc", lambda content: content[: len(content) // 2]),
        ("*.nbc", corrupt_machine_code),
        ("*.crc", lambda content: b""),
    ],
)
def test_corrupt_cache_is_rebuilt(module_path, pattern, corrupt):
    run_kernel()
    for path in module_path.parent.glob(f"__pycache__/{pattern}"):
        path.write_bytes(corrupt(path.read_bytes()))
    assert run_kernel().cache_misses
    assert run_kernel().cache_hits


def test_kernel_runs_uncached_when_no_directory_is_writable(module_path, monkeypatch):
    block_in_tree_cache(module_path)
    monkeypatch.setenv("HOME", str(module_path / "home"))
    assert run_kernel().cache_path is None


def test_user_without_home_gets_no_cache_in_working_directory(module_path, monkeypatch, tmp_path):
    block_in_tree_cache(module_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    monkeypatch.setattr(jit.os, "access", lambda path, mode: False)
    assert run_kernel().cache_path is None
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize(("mode", "is_cached"), [(0o700, True), (0o777, False)])
def test_home_cache_is_used_only_if_private(module_path, monkeypatch, tmp_path, mode, is_cached):
    block_in_tree_cache(module_path)
    (home := tmp_path / "home").mkdir()
    home.chmod(mode)
    monkeypatch.setenv("HOME", str(home))
    assert bool(run_kernel().cache_path) == is_cached


def test_kernel_and_figure_work_with_full_disk_and_unwritable_home(module_path):
    script = """
import io, resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))  # Writes past 100 bytes fail, as on a full disk.
import kernels
from matplotlib.figure import Figure
Figure().suptitle("title").figure.savefig(io.BytesIO())
print(kernels.increment_twice(1))
"""
    environment = {"HOME": str(module_path / "home"), "PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run([sys.executable, "-B", "-c", script], env=environment, capture_output=True)
    assert process.stdout == b"3\n", process.stderr


def test_typing_error_is_not_treated_as_cache_failure(module_path):
    with pytest.raises(numba.TypingError):
        runpy.run_path(str(module_path))["increment"]("text")
