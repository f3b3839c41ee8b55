"""Debian's DCMTK, in the part of a hospital's PACS."""

import os
import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pydicom import Dataset, uid

from locum.common.pacs.settings import Tls


def program(name):
    """pynetdicom installs programs of the same names beside Python."""
    path = shutil.which(name, path=os.defpath)
    assert path, "These tests need DCMTK, which `make test` installs."
    return path


def run(name, *arguments):
    command = [program(name), *map(str, arguments)]
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120
    )


def store(port, *files, flags=(), sender="PACS"):
    """Send files with storescu, and give the status of each answer."""
    titles = ["-aet", sender, "-aec", "LOCUM"]
    done = run("storescu", "-d", "--no-halt", *titles, *flags, "127.0.0.1", port, *files)
    answers = [line for line in done.stdout.splitlines() if "DIMSE Status" in line]
    return [int(line.split(":")[2], 16) for line in answers]


def image(path, pixels=None, **elements):
    """A synthetic dermoscopic image."""
    dataset = Dataset()
    dataset.SOPClassUID, dataset.Modality = uid.SecondaryCaptureImageStorage, "DMS"
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    dataset.PatientID = "P1"
    dataset.set_pixel_data(np.zeros((32, 32, 3), np.uint8) if pixels is None else pixels, "RGB", 8)
    dataset.update(elements)
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    return path


@contextmanager
def archive(folder, *flags, port=0):
    """storescp, which keeps every copy of what it is sent. Gives its port.

    By itself it would listen on every address, so it is handed connections to loopback.
    """
    folder.mkdir(exist_ok=True)
    command = [program("storescp"), "--inetd", "-dhl", "+uf", "-od", folder, *map(str, flags)]

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            subprocess.run(command, stdin=self.request, cwd=folder.parent, timeout=120)

    with socketserver.TCPServer(("127.0.0.1", port), Handler) as server:
        server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def identity(folder, name, issuer=None):
    """A certificate for loopback, which trusts only itself. Without `issuer`, it is self-signed."""
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    life = now - timedelta(1), now + timedelta(1)
    signer, signing_key = subject, key
    if issuer:
        signer = x509.load_pem_x509_certificate(issuer.certificate.read_bytes()).subject
        signing_key = serialization.load_pem_private_key(issuer.key.read_bytes(), None)
    serial = x509.random_serial_number()
    builder = x509.CertificateBuilder(signer, subject, key.public_key(), serial, *life)
    certificate = builder.add_extension(address, critical=False).sign(signing_key, hashes.SHA256())
    pem, public, private = (
        serialization.Encoding.PEM,
        folder / f"{name}.pem",
        folder / f"{name}.key",
    )
    public.write_bytes(certificate.public_bytes(pem))
    private.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return Tls(certificate=public, key=private, ca=public)


def tls_flags(own, trusted):
    return ["--enable-tls", own.key, own.certificate, "--add-cert-file", trusted.certificate]
