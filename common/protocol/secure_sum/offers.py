"""What a site says of the values that it has ready for a sum, under its signature."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from pydantic import Field

from locum.common.names import MIN_SITES, SiteName
from locum.common.protocol.enrolment import PublicKey, public_pem
from locum.common.record import Record

MAX_SITES = 64  # A site makes one mask for each of the others.

Hex16 = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Hex32 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Members = dict[SiteName, Hex16]  # of a sum: each site, with the id of its values
Sites = Annotated[tuple[SiteName, ...], Field(max_length=MAX_SITES)]


class SumError(ValueError):
    """A step would break the protocol, so it is not taken."""


class Terms(Record):
    """What a site's values are, and with which others they may be summed."""

    subject: Hex32  # a digest of all that they were computed from, but for the site's own data
    id: Hex16 | None = None  # of labelled statistics. An update has none.
    cover: int = Field(MIN_SITES, ge=1, le=MIN_SITES)  # the sites that the sum needs
    is_noisy: bool = False
    summed_with: Members = Field({}, max_length=MAX_SITES)  # the one sum that statistics may join
    earlier_sums: tuple[Sites, ...] = Field((), max_length=1000)  # of the site's updates


class Offer(Record):
    terms: Terms
    key: Hex32  # public, and new for each offer
    identity: PublicKey  # the lasting key, with which the site joined the study
    signature: str = Field(pattern="^([0-9a-f]{2})+$", max_length=256)

    @classmethod
    def signed(
        cls, site: str, terms: Terms, key: str, identity: ec.EllipticCurvePrivateKey
    ) -> Self:
        signature = identity.sign(_claim(site, terms, key), ec.ECDSA(hashes.SHA384())).hex()
        public = public_pem(identity.public_key())
        return cls(terms=terms, key=key, identity=public, signature=signature)

    def verify(self, site: str) -> None:
        """Demand that its identity signed it for this site. The caller checks whose that is."""
        identity, claim = (
            load_pem_public_key(self.identity.encode()),
            _claim(site, self.terms, self.key),
        )
        assert isinstance(identity, ec.EllipticCurvePublicKey)
        try:
            identity.verify(bytes.fromhex(self.signature), claim, ec.ECDSA(hashes.SHA384()))
        except InvalidSignature as error:
            raise SumError("a signature is not valid") from error


Offers = Mapping[str, Offer]  # of one sum, by site


def members(offers: Offers) -> Members:
    return {site: offer.terms.id for site, offer in offers.items() if offer.terms.id}


def statement(purpose: str, *content: object) -> bytes:
    """A digest that names its purpose, so that it can stand for nothing else."""
    text = json.dumps(["locum secure sum", purpose, *content], sort_keys=True)
    return hashlib.sha256(text.encode()).digest()


def _claim(site: str, terms: Terms, key: str) -> bytes:
    return statement("offer", site, terms.model_dump(), key)
