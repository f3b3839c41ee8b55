"""What a site says of itself in its greeting, and when that has changed enough to greet anew."""

from contextlib import suppress

from locum.client.data.labels import labels_stamp, read_site_labels
from locum.client.folder import SiteFolder
from locum.client.store.adaptation import last_adaptation
from locum.common.errors import InputError
from locum.common.protocol.peers import read_peers
from locum.common.system.digests import files_stamp


def has_labels(folder: SiteFolder) -> bool:
    """It reads no label, so it says nothing of any patient."""
    config = folder.config
    has_examples = bool(config.new_classes) and folder.policy().sums_classes
    return bool(config.labels or folder.label_journal.changes()) or has_examples


def offered_classes(folder: SiteFolder) -> str | None:
    """The server compares this with what it has stored, so an offer that it lost comes again."""
    last = last_adaptation(folder)
    return last.offered if last else None


class News:
    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder
        self._stamp: object = None
        self._labels, self._visited = 0, self._visited_now()
        self._settings, self._classes = self._settings_now(), self._classes_now()

    def note_answer(self) -> None:
        """If it was to a visit, the reply has told of the classes."""
        if (visited := self._visited_now()) != self._visited:
            self._visited, self._classes = visited, self._classes_now()

    def take(self) -> bool:
        """Whether the server should hear from the site. It is true once for each change."""
        before = self._settings, self._classes
        self._settings, self._classes = self._settings_now(), self._classes_now()
        return (self._settings, self._classes) != before

    def _visited_now(self) -> int:
        received = self._folder.received
        return received.stat().st_mtime_ns if received.exists() else 0

    def _classes_now(self) -> str | None:
        return offered_classes(self._folder) if "classes" in self._folder.policy().shared else None

    def _settings_now(self) -> object:
        """Labels count by the batch's least size, or each new one would end the connection."""
        policy = self._folder.policy()
        if "statistics" in policy.shared:
            with suppress(InputError, OSError):  # The site's adaptation reports the fault.
                self._count_labels()
        return policy, read_peers(self._folder.peers), self._labels // policy.min_guide_images

    def _count_labels(self) -> None:
        """An image may come after its label, and the site has then adapted again."""
        folder = SiteFolder(self._folder.root)  # Each one reads site.toml only once.
        stamp = labels_stamp(folder), files_stamp(folder.config_file), last_adaptation(folder)
        if stamp != self._stamp:
            self._stamp = stamp
            self._labels = len(read_site_labels(folder).teaching)
