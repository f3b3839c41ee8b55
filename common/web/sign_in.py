"""The address with which a page's owner signs in."""

import os
import secrets
import stat
import sys
from pathlib import Path

from locum.common.system.files import write_file


def new_token() -> str:
    return secrets.token_hex(24)


def sign_in_address(url: str, token: str) -> str:
    """After a `#`, the token stays in the browser, and so out of every proxy's log."""
    return f"{url}#token={token}"


def printable_address(url: str, token: str, private_file: Path) -> str:
    """The sign-in address, or the name of a file with it where others could read the output."""
    address = sign_in_address(url, token)
    if _make_output_private():
        return address
    write_file(private_file, address + "\n")
    return f"the address in {private_file}"


def _make_output_private() -> bool:
    """Close a file that standard output goes to, such as nohup.out, to other users.

    A pipe is taken to be private, since nothing shows where it leads.
    """
    try:
        output = os.fstat(sys.stdout.fileno())
        if stat.S_ISREG(output.st_mode) and os.name == "posix":
            os.fchmod(sys.stdout.fileno(), output.st_mode & stat.S_IRWXU)
    except OSError:
        return False
    # By this variable, systemd tells a service that its output goes to the journal.
    return os.environ.get("JOURNAL_STREAM") != f"{output.st_dev}:{output.st_ino}"
