"""The arithmetic of a secure sum. It touches no file and no network.

Every mask follows from a site's seed and from all the offers of the sum. So a step that is repeated
gives the same answer, and nothing that was sent for one sum serves in another.
"""

import secrets
from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from locum.common.protocol.secure_sum.fixed_point import Words
from locum.common.protocol.secure_sum.offers import MAX_SITES, Offers, SumError, statement


def new_seed() -> str:
    """A site's secret for one offer. Other values under it would give the difference away."""
    return secrets.token_hex(32)


def public_key(seed: str) -> str:
    return _private_key(seed).public_key().public_bytes_raw().hex()


def check_sum(site: str, seed: str, offers: Offers) -> None:
    """Demand this site's offer, and signed offers of other sites on the same subject."""
    if site not in offers or offers[site].key != public_key(seed):
        raise SumError("the sum is not of the values that this site offered")
    if len({offer.terms.subject for offer in offers.values()}) > 1:
        raise SumError("the sites were given different models or settings")
    if not len({offer.identity for offer in offers.values()}) == len(offers) <= MAX_SITES:
        raise SumError("two sites have one key, or there are too many")
    for name, offer in offers.items():
        offer.verify(name)


def mask(site: str, seed: str, offers: Offers, words: Words) -> Words:
    """One site of each pair adds their mask, and the other takes it away."""
    masked, context = words + _stream(own_key(seed, offers), words), _context(offers)
    for other in offers.keys() - {site}:
        public = X25519PublicKey.from_public_bytes(bytes.fromhex(offers[other].key))
        try:
            shared = _private_key(seed).exchange(public)
        except ValueError as error:
            raise SumError("a public key is not valid") from error
        masked += (1 if site < other else -1) * _stream(_derive(shared, context).hex(), words)
    return masked


def own_key(seed: str, offers: Offers) -> str:
    """The key of the site's own mask in this sum, which tells nothing of its other masks."""
    return _derive(bytes.fromhex(seed), b"own mask" + _context(offers)).hex()


def unmask(replies: Iterable[tuple[Words, str]]) -> Words:
    """The sum, from the masked values and the own key of every one of its sites."""
    return np.sum([masked - _stream(key, masked) for masked, key in replies], axis=0)


def _context(offers: Offers) -> bytes:
    return statement("sum", {site: offer.model_dump() for site, offer in offers.items()})


def _stream(key: str, like: Words) -> Words:
    cipher = Cipher(algorithms.ChaCha20(bytes.fromhex(key), bytes(16)), None)
    return np.frombuffer(cipher.encryptor().update(bytes(like.nbytes)), "<i8")


def _private_key(seed: str) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derive(bytes.fromhex(seed), b"private key"))


def _derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, salt=None, info=purpose).derive(secret)
