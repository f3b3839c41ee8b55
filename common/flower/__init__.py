"""Every use of Flower's internals, for which its minor version is pinned.

This file imports nothing of Flower's, which reads its environment when it is first imported.
"""

from http import HTTPStatus

# Flower uploads a message in pieces, two at once, and drops it if a piece takes over 30 seconds.
# Its own 5 MB need 2.8 Mbit/s, and these a twentieth of that. It has no public setting for this.
SMALL_PIECES = {"FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE": str(2**18)}

SECRET_FILE_VARIABLE = "LOCUM_CONTROL_SECRET_FILE"  # tells the SuperLink where its secret is
KEY_IN_USE = HTTPStatus.CONFLICT  # the SuperLink's answer to a key that is already connected
