"""The two programs that come with the package."""

import os
import sys
from pathlib import Path

PROGRAMS = Path(__file__).parent / "_bundle" / "bin"
SERVER = PROGRAMS / "qstate-server"


def plain_environment() -> dict[str, str]:
    """Without the variables that stand for flags, which may be meant for another node."""
    return {name: it for name, it in os.environ.items() if not name.startswith("QSTATE_")}


def run_cli() -> None:
    os.execv(PROGRAMS / "qstate", ["qstate", *sys.argv[1:]])


def run_server() -> None:
    os.execv(SERVER, ["qstate-server", *sys.argv[1:]])
