import subprocess
import sys

from resolvent import cli
from resolvent_command import SUMMARIES

HELP = """
import sys, resolvent_command
try:
    resolvent_command.main()
finally:
    assert not {"torch", "numpy", "resolvent"} & set(sys.modules)
"""


def test_the_list_of_commands_needs_no_torch():
    done = subprocess.run([sys.executable, "-c", HELP, "--help"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(f" {name} " in done.stdout for name in SUMMARIES)


def test_every_command_is_listed():
    assert set(SUMMARIES) == set(cli._BY_NAME)
