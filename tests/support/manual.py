"""Running the examples of a manual page in order, as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path


def parse_code_blocks(markdown):
    """Return the language and the text of each fenced code block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", markdown, re.MULTILINE | re.DOTALL)


def run_examples(markdown, directory):
    """Run a page's `sh` and `python` blocks in `directory`; return the number of processes that ran."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script, process_count = "", 0
    for index, (language, text) in enumerate([*parse_code_blocks(markdown), ("end", "")]):
        # Python blocks continue one another, up to the next shell block.
        commands = [[sys.executable, "-c", script]] if script and language in ("sh", "end") else []
        script = "" if commands else script + text * (language == "python")
        if language == "toml" and (name := re.match(r"# (\S+\.toml)\n", text)):
            (directory / name[1]).write_text(text, encoding="utf-8")
        if language == "sh" and "-m venv" not in text:  # The README's setup commands need a checkout.
            commands.append(["bash", "-eo", "pipefail", "-c", text])
        for command in commands:
            result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, f"block {index}:\n{command[-1]}\n{result.stderr}"
            process_count += 1
    return process_count
