"""What a site says of itself whenever the server greets it. Unless it has changed, it is cheap."""

import hashlib

from locum.client.adapt.received import recall_received
from locum.client.data import image_folder
from locum.client.data.labels import labels_stamp, read_site_labels
from locum.client.data.latest import Latest
from locum.client.federation.delivery import held_encoder
from locum.client.federation.figures import shared_figures
from locum.client.federation.policy import Policy
from locum.client.federation.trust import unpin
from locum.client.federation.visit import adaptation, last_delivery
from locum.client.folder import SiteFolder
from locum.client.store.adaptation import last_adaptation
from locum.common.data.table import ImageTable
from locum.common.data.text import class_key
from locum.common.errors import LocumError
from locum.common.protocol.messages import Hello, HelloRequest
from locum.common.system.digests import files_stamp

_TEACHING = Latest[ImageTable]()


def greet(folder: SiteFolder, request: HelloRequest, policy: Policy) -> Hello:
    peers, last = unpin(folder, request.retired_keys), last_adaptation(folder)
    delivery, figures = last_delivery(folder), shared_figures(folder, policy)
    gives_labels = not {"statistics", "classes"}.isdisjoint(policy.shared)
    teaching = _teaching(folder) if gives_labels else ImageTable()
    return Hello(
        site=folder.config.name,
        encoder=held_encoder(folder),
        version=delivery.version if delivery else None,
        adaptation=adaptation(folder),
        sends_updates="updates" in policy.shared,
        is_foreign=bool(last and last.is_foreign),
        demands_sums=policy.secure,
        pinned=peers.fingerprints if peers else {} if policy.secure else None,
        labels=_stamp(folder, teaching, policy) if teaching else None,
        classes=_own_classes(folder, teaching, policy) if teaching else None,
        stages=figures.stages,
        gain=figures.gain,
    )


def _teaching(folder: SiteFolder) -> ImageTable:
    """The labelled images that may teach. An image may come after its label, and be adapted to."""

    def read() -> ImageTable:
        try:
            return read_site_labels(folder, (), image_folder.scan_examples(folder)).teaching
        except (LocumError, OSError):  # The site's adaptation reports the fault.
            return ImageTable()

    state = labels_stamp(folder), files_stamp(folder.config_file), last_adaptation(folder)
    return _TEACHING.get(state, read)


def _stamp(folder: SiteFolder, teaching: ImageTable, policy: Policy) -> str:
    """It changes with every so many patients, and with all that may have kept them here.

    The site's key goes into it, so that nobody can work the counts out.
    """
    floor, patients = policy.min_guide_images, teaching.patients()
    steps = len(set(teaching.groups)) // floor, sorted((n, c // floor) for n, c in patients.items())
    files = folder.config_file, folder.policy_file, folder.peers, folder.config.labels
    secret = folder.key.read_bytes() if folder.key.exists() else b""
    return hashlib.sha256(secret + ascii((steps, files_stamp(*files))).encode()).hexdigest()


def _own_classes(folder: SiteFolder, teaching: ImageTable, policy: Policy) -> dict[str, int]:
    """Those that the site has added, and of which it has patients enough."""
    added = set(map(class_key, folder.config.new_classes))
    if received := recall_received(folder):
        last = last_adaptation(folder)
        added |= set(map(class_key, last.classes if last else ()))
        added -= set(map(class_key, received.model.manifest.source_classes))
    images = teaching.counts()
    return {
        name: images[name]
        for name, patients in teaching.patients().items()
        if class_key(name) in added and patients >= policy.min_guide_images
    }
