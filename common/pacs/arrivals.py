"""When a series has finished arriving. DICOM has no message that says so."""

import math
import time

_PATIENCE = 10  # times the usual wait, where a sending may have been broken off


class Arrivals:
    """A series is due once its sender has said goodbye, and `seconds` have passed in silence.

    Without that goodbye, the sender is given far longer to come back with the rest.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due: dict[str, tuple[float, object]] = {}  # by series, with the latest sender

    def __contains__(self, series: str) -> bool:
        return series in self._due

    @property
    def next_due(self) -> float:
        """On the clock of `time.monotonic`."""
        return min((due for due, _ in self._due.values()), default=math.inf)

    def note(self, series: str, sender: object = None) -> None:
        """A slice has come."""
        self._due[series] = time.monotonic() + _PATIENCE * self._seconds, sender

    def release(self, sender: object) -> None:
        """A sender has ended its connection in good order."""
        own = [series for series, (_, latest) in self._due.items() if latest is sender]
        self._due |= dict.fromkeys(own, (time.monotonic() + self._seconds, None))

    def take_due(self) -> list[str]:
        """The series that are due, which are then forgotten."""
        due = [series for series, (at, _) in self._due.items() if at <= time.monotonic()]
        for series in due:
            del self._due[series]
        return due
