"""What a model takes in."""

from typing import NamedTuple


class Form(NamedTuple):
    size: int  # the side of the square, in pixels
    volumes: bool | None = False  # in place of 2-D pictures; None takes either


# For finding out whether a file can be read at all.
ANY = Form(32, volumes=None)
