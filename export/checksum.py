"""The checksum that ends a model's ONNX file.

It is the file's last metadata entry, and holds the SHA-256 of every byte before it. So the file
is still plain ONNX, and checking it needs no parser.
"""

import hashlib
from pathlib import Path

from locum.common.errors import InputError

PRODUCER = "locum"  # A file that names this producer was written with a checksum.

# In protobuf: ModelProto.metadata_props, 80 bytes long; its key, 12; then its value, 64.
_ENTRY = b"\x72\x50" + b"\x0a\x0clocum.sha256" + b"\x12\x40"
# Another program may have added entries after ours, which is a change like any other.
_SEARCHED = 2**20


def write_sealed(path: Path, *parts: bytes) -> str:
    """Write a serialised ONNX model and its checksum. Returns the SHA-256 of the whole file."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    seal = _ENTRY + digest.hexdigest().encode()
    with path.open("wb") as file:
        file.writelines([*parts, seal])
    digest.update(seal)
    return digest.hexdigest()


def verified_digest(content: bytes, origin: Path | str) -> tuple[str, bool]:
    """The SHA-256 of the whole file, and whether it has a checksum. A wrong one is refused."""
    start = content.rfind(_ENTRY, -_SEARCHED)
    if start < 0:
        return hashlib.sha256(content).hexdigest(), False
    digest = hashlib.sha256(memoryview(content)[:start])
    if content[start:] != _ENTRY + digest.hexdigest().encode():
        raise damaged(origin, "does not match")
    digest.update(content[start:])
    return digest.hexdigest(), True


def damaged(origin: Path | str, fault: str) -> InputError:
    return InputError(
        f"{origin} was damaged or changed after it was exported: its checksum {fault}. "
        "Copy it again, or export it again."
    )
