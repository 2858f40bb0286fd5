"""The registry of the modules in `formats`, and format detection."""

import importlib
import pkgutil
from functools import cache

from wavesight.core.errors import InputError
from wavesight.io.input_file import InputFile
from wavesight.io.packets import Format


@cache
def get_formats() -> tuple[Format, ...]:
    """Return every module's `FORMAT`, those with a magic number first."""
    formats = importlib.import_module("wavesight.io.formats")  # They import this module's users.
    names = [f"{formats.__name__}.{module.name}" for module in pkgutil.iter_modules(formats.__path__)]
    loaded_formats = [importlib.import_module(name).FORMAT for name in names]
    return tuple(sorted(loaded_formats, key=lambda capture_format: not capture_format.has_magic))


def detect_format(source: InputFile) -> Format:
    """Detect a file's format from its content, or raise `InputError`."""
    while True:
        for capture_format in get_formats():
            if capture_format.recognises(source):
                return capture_format
        if not source.extend_head():
            break
    if source.decompression_error:
        raise InputError(f"the compressed data is damaged ({source.decompression_error}); copy it again")
    if not source.head.strip(b"\0\t\n\r \xef\xbb\xbf"):
        raise InputError("the file is empty; check that the recorder was receiving packets")
    if source.members:
        member_names = ", ".join(name.removesuffix(".npy") for name in source.members[:6])
        raise InputError(
            f"the archive has no `csi` array (it has {member_names}); extract it, or save csi and time_s"
        )
    raise InputError(
        "not a known CSI format; wavesight reads ESP32 logs, ESPectre, RuView, Intel 5300, Atheros, Nexmon, "
        "FeitCSI, PicoScenes, CSI-Bench, .npz, and tables or JSON lines of CSI (name its columns `csi` or "
        "csi_0, csi_1, ... if they are not recognized)"
    )
