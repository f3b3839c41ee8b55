"""Whether the server's disk has room. A full one cannot take the line of the log that says so."""

import shutil
import tempfile

from locum.server.folder import ServerFolder

_SPARE_BYTES = 2**20  # for the logs and the small files


def disk_fault(folder: ServerFolder) -> str | None:
    """What keeps the server from writing its next checkpoint beside the last, if anything does."""
    sizes = [path.stat().st_size for path in (folder.source, folder.checkpoint) if path.exists()]
    needed, free = max(sizes, default=0) + _SPARE_BYTES, shutil.disk_usage(folder.root).free
    if free < needed:
        return (
            f"The disk of {folder.root} is full. No space is left for the next checkpoint, which "
            f"needs {needed / 1e6:.1f} MB where {free / 1e6:.1f} MB are free. Make room."
        )
    try:
        # A quota, or a disk that can take no more files, shows only in the attempt.
        with tempfile.TemporaryFile(dir=folder.root) as probe:
            probe.write(bytes(4096))
    except OSError as error:
        return f"The disk of {folder.root} takes no more writing: {error.strerror}. Mend that."
    return None
