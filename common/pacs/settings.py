"""The `[pacs]` and `[reports]` tables. No pynetdicom, so that every install can read them."""

import re
import ssl
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from locum.common.errors import InputError
from locum.common.record import Record


def _check_title(text: str) -> str:
    """The standard's part 5, table 6.2-1. Spaces at either end mean nothing, and case does."""
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title := text.strip()):
        raise ValueError(
            f"{text!r} is no AE title, which has 1 to 16 ASCII characters and no backslash"
        )
    return title


def _check_modality(text: str) -> str:
    if not re.fullmatch(r"[A-Z0-9_]{1,16}", code := text.strip().upper()):
        raise ValueError(f'{text!r} is no modality. Give each code by itself, as in ["CR", "DX"]')
    return code


def _check_address(text: str) -> str:
    try:
        network = ip_network(text.strip())
    except ValueError:
        raise ValueError(
            f"{text!r} is no IP address or network, as 10.1.2.3 or 10.1.2.0/28"
        ) from None
    if network.network_address.is_unspecified:
        raise ValueError(f"{text!r} names no sender. Give the address of the PACS itself")
    return text.strip()


Address = Annotated[str, AfterValidator(_check_address)]
Title = Annotated[str, AfterValidator(_check_title)]
Modality = Annotated[str, AfterValidator(_check_modality)]


class Tls(Record):
    certificate: Path = Field(description="This machine's certificate, in PEM.")
    key: Path = Field(description="The certificate's private key, in PEM and with no passphrase.")
    ca: Path = Field(
        description="The PACS's own certificate, or that of an authority that signs only for "
        "machines that may connect, in PEM. Any other caller is refused."
    )

    def context(self, purpose: ssl.Purpose, base: Path) -> ssl.SSLContext:
        """Each end proves who it is, as the standard's part 15 asks. Paths start at `base`."""
        certificate, key, ca = base / self.certificate, base / self.key, base / self.ca
        try:
            context = ssl.create_default_context(purpose, cafile=ca)
            # Without a password, OpenSSL would wait for one on the terminal.
            context.load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise InputError(
                f"Cannot use {certificate}, {key} and {ca} for TLS ({error.strerror}). Each must "
                "be a PEM file, and the key must be the certificate's and have no passphrase."
            ) from error
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # so that `ca` need not be a root
        return context


class PacsSettings(Record):
    title: Title = Field("LOCUM", description="The listener's AE title, which the PACS must call.")
    host: str = Field(
        "127.0.0.1",
        min_length=1,
        description="The address to listen on. 0.0.0.0 lets other machines connect, and then "
        "needs `addresses` or `tls`.",
    )
    port: int = Field(
        11112, ge=0, le=65535, description="The port to listen on. 0 takes a free one."
    )
    senders: tuple[Title, ...] = Field(
        min_length=1, description="The AE titles that may connect. Letter case counts."
    )
    addresses: tuple[Address, ...] = Field(
        (),
        description="The senders' IP addresses, or networks such as 10.1.2.0/28. With these, no "
        "other address may connect.",
    )
    modalities: tuple[Modality, ...] = Field(
        min_length=1,
        description="The kinds of image to take, by their DICOM Modality code, such as DMS for "
        "dermoscopy or CR and DX for radiographs. Any other image is refused.",
    )
    quota_gb: float = Field(
        20,
        gt=0,
        description="The gigabytes that received images may take. Past that, new ones are refused.",
    )
    series_seconds: float = Field(
        30,
        gt=0,
        description="For a model of volumes, how long no slice must have come before a series "
        "counts as whole. After a broken connection or a restart, it is ten times as long.",
    )
    tls: Tls | None = Field(None, description="With this table, every connection uses TLS.")


class Destination(Record):
    title: Title = Field(description="The AE title of the PACS that takes the reports.")
    host: str = Field(min_length=1, description="Its name or address.")
    port: int = Field(ge=1, le=65535, description="Its DICOM port.")


class WorkstationSettings(Record):
    """The file that `locum listen` takes."""

    pacs: PacsSettings = Field(description="How images arrive.")
    reports: Destination = Field(description="Where reports go.")
