"""NATS nkeys, and the JWTs of an operator, its accounts and their users."""

import base64
import binascii
import json
import os
import time

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


def _base32(raw: bytes) -> str:
    checksum = binascii.crc_hqx(raw, 0).to_bytes(2, "little")
    return base64.b32encode(raw + checksum).decode().rstrip("=")


def _base64(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


class Nkey:
    """`role` is `operator`, `account` or `user`."""

    def __init__(self, role: str) -> None:
        self.role = role
        raw, letter = os.urandom(32), LETTERS.index(role[0].upper())
        self._key = Ed25519PrivateKey.from_private_bytes(raw)
        self.public = _base32(bytes([letter << 3]) + self._key.public_key().public_bytes_raw())
        self.seed = _base32((LETTERS.index("S") << 11 | letter << 6).to_bytes(2, "big") + raw)

    def vouch_for(self, subject: "Nkey", life: int | None = None, **nats: object) -> str:
        """`life` is in seconds."""
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        claims = {"iss": self.public, "sub": subject.public, "iat": int(time.time())}
        claims |= {"exp": claims["iat"] + life} if life else {}
        claims |= {"name": subject.role, "nats": nats | {"type": subject.role, "version": 2}}
        text = ".".join(_base64(json.dumps(part).encode()) for part in (header, claims))
        return f"{text}.{_base64(self._key.sign(text.encode()))}"


class Operator:
    """Has one account with JetStream. `config` is for a nats-server that trusts it.

    `tiers` gives the account limits for each number of replicas, such as `R3={"streams": 10}`.
    """

    def __init__(self, **tiers: dict) -> None:
        key, system, self._account = Nkey("operator"), Nkey("account"), Nkey("account")
        storage = {"disk_storage": -1, "mem_storage": -1}
        tiered = {"tiered_limits": {name: storage | tier for name, tier in tiers.items()}}
        limits = UNLIMITED | {"conn": -1} | (tiered if tiers else storage)
        accounts = {
            system.public: key.vouch_for(system),
            self._account.public: key.vouch_for(self._account, limits=limits),
        }
        self.config = (
            f'operator: "{key.vouch_for(key)}"\nsystem_account: "{system.public}"\n'
            f"resolver: MEMORY\nresolver_preload: {json.dumps(accounts)}\n"
        )

    def bearer(self) -> str:
        """A user's JWT that needs no signature, for the option `jwt` of `Rig.jetstream`."""
        return self._account.vouch_for(Nkey("user"), bearer_token=True, **UNLIMITED)

    def credentials(self, user: Nkey, **limits: int) -> str:
        """The text of a `.creds` file. With `life`, it expires after so many seconds."""
        parts = {
            "NATS USER JWT": self._account.vouch_for(user, **UNLIMITED | limits),
            "USER NKEY SEED": user.seed,
        }
        return "\n".join(
            f"-----BEGIN {name}-----\n{text}\n------END {name}------\n"
            for name, text in parts.items()
        )
