"""Certificate authorities, and their certificates, made afresh for each test."""

import datetime
import ipaddress
import itertools
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from .ports import HOST

PEM = serialization.Encoding.PEM
DAY = datetime.timedelta(days=1)


@dataclass(frozen=True)
class Identity:
    cert_file: str
    key_file: str

    @property
    def files(self) -> dict[str, str]:
        return {"cert_file": self.cert_file, "key_file": self.key_file}


class Authority:
    """A root, or with `parent` an intermediate, whose certificates come with their chain."""

    def __init__(self, folder: Path, name: str, parent: "Authority | None" = None) -> None:
        self._folder, self._name, self._parent = folder, name, parent
        self._numbers = itertools.count(1)
        self._key = ec.generate_private_key(ec.SECP256R1())
        usage = x509.KeyUsage(*[False] * 5, True, True, False, False)
        constraints = x509.BasicConstraints(ca=True, path_length=None)
        self._pem = (parent or self)._sign(name, self._key, DAY, [constraints, usage])
        self.ca_file = self._write(f"{name}.pem", self._pem)

    def issue(self, host: str = HOST, *, expired: bool = False, old_rsa: bool = False) -> Identity:
        """Good for a server and for a client. `old_rsa` gives a `BEGIN RSA PRIVATE KEY`."""
        if old_rsa:
            key = rsa.generate_private_key(65537, 2048)
            form = serialization.PrivateFormat.TraditionalOpenSSL
        else:
            key, form = ec.generate_private_key(ec.SECP256R1()), serialization.PrivateFormat.PKCS8
        address = x509.IPAddress(ipaddress.ip_address(host)) if host == HOST else x509.DNSName(host)
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        extensions = [x509.SubjectAlternativeName([address]), x509.ExtendedKeyUsage(uses)]
        name = f"{self._name}-{next(self._numbers)}"
        chain = self._sign(name, key, -DAY if expired else DAY, extensions)
        return Identity(
            self._write(f"{name}.pem", chain + (self._pem if self._parent else b"")),
            self._write(f"{name}.key", key.private_bytes(PEM, form, serialization.NoEncryption())),
        )

    def _sign(self, name: str, key, life: datetime.timedelta, extensions: list) -> bytes:
        now = datetime.datetime.now(datetime.timezone.utc)
        builder = x509.CertificateBuilder(
            issuer_name=_common_name(self._name),
            subject_name=_common_name(name),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - 2 * DAY,
            not_valid_after=now + life,
        )
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in extensions + identifiers:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)

    def _write(self, name: str, content: bytes) -> str:
        (self._folder / name).write_bytes(content)
        return str(self._folder / name)


def _common_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
