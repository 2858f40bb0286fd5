"""Entry point: known errors become one line and a failing exit status."""

import gc
import importlib
import io
import logging
import signal
import sys

import typer

from wavesight.cli.app import app
from wavesight.cli.log import add_log_level_option, configure_logging
from wavesight.cli.output import print_error
from wavesight.core.errors import WavesightError

logger = logging.getLogger(__name__)

# Each module registers its commands on import, and `--help` lists them in this order.
COMMAND_MODULES = (
    "analyze capture doctor monitor learning backup record "
    "source teach locate mapping activity compress simulate"
)
for module_name in COMMAND_MODULES.split():
    importlib.import_module(f"wavesight.cli.commands.{module_name}")


def main() -> None:
    """Run the command line in `sys.argv`."""
    gc.set_threshold(100_000)  # Imports create long-lived objects, which the default would scan repeatedly.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot encode is not an error.
        sys.stdout.reconfigure(errors="backslashreplace")
    for name in ("SIGTERM", "SIGHUP"):
        # Windows has no SIGHUP, and nohup ignores it.
        if name in signal.Signals.__members__ and signal.getsignal(signal.Signals[name]) == signal.SIG_DFL:
            signal.signal(signal.Signals[name], _exit_on_signal)
    command = typer.main.get_command(app)
    add_log_level_option(command)
    try:
        command(prog_name="wavesight", obj=configure_logging())
    except (WavesightError, OSError) as error:
        logger.debug("the command failed", exc_info=True)
        print_error(error)
        sys.exit(1)
    finally:
        if "torch" not in sys.modules:  # Its extension modules report uncollected objects as leaks.
            gc.freeze()  # Skips the collection at interpreter shutdown.


def _exit_on_signal(signal_number: int, _frame: object) -> None:
    """Unwind the stack, which the default action does not, so that temporary files are deleted."""
    sys.exit(128 + signal_number)
