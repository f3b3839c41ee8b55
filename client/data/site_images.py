"""A running site's images. However many there are, only so many features are in memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from torch import Tensor

from locum.client.data.feature_cache import FeatureCache
from locum.common.data.table import ImageTable, Row
from locum.common.method.extractor import Extractor

IN_MEMORY = 16_000  # images. Adaptation itself looks at fewer.
_PIECE = 2048


class SiteImages:
    """One row for each distinct image, in an order that does not depend on the files' names."""

    def __init__(self, cache: FeatureCache, extractor: Extractor, files: Sequence[Path]) -> None:
        self._cache, self._extractor = cache, extractor
        self.digest_of, _ = cache.fill(files, extractor)  # each readable file
        first = {digest: path for path, digest in reversed(self.digest_of.items())}
        self.digests = sorted(first)
        self.table = ImageTable([Row(first[digest], digest=digest) for digest in self.digests])
        self.sample_digests = self.digests[:: max(1, -(-len(first) // IN_MEMORY))]
        self.sample = cache.read(self.sample_digests, extractor)

    def __len__(self) -> int:
        return len(self.digests)

    def at(self, rows: Sequence[int]) -> Tensor:
        if len(self.sample) == len(self):
            return self.sample[list(rows)]
        return self._cache.read([self.digests[row] for row in rows], self._extractor)

    def pieces(self) -> Iterator[Tensor]:
        for start in range(0, len(self), _PIECE):
            yield self.at(range(len(self))[start : start + _PIECE])
