"""Where the gateway is and how to be let in: address, token and TLS."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import grpc

File = str | os.PathLike[str]

_DEFAULT_SERVER = "127.0.0.1:7420"
_DEFAULT_PORTS = {"": 7420, "http": 80, "https": 443}

_CHANNEL_OPTIONS = (
    # Otherwise a new channel could be given the dead connection that it is meant to replace.
    ("grpc.use_local_subchannel_pool", 1),
    # gRPC's own backoff grows to two minutes, which would outlast the gateway's absence.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 10_000),
)


class Endpoint:
    """Settings that are `None` come from the environment. Mistakes raise at once."""

    def __init__(
        self,
        server: str | None,
        token: str | None,
        ca_file: File | None,
        cert_file: File | None,
        key_file: File | None,
    ) -> None:
        scheme, self.address = _parse(server or os.environ.get("ACKGATE_SERVER") or _DEFAULT_SERVER)
        self.metadata = _bearer(os.environ.get("ACKGATE_TOKEN", "") if token is None else token)
        self._ca_file = _file(ca_file, "ACKGATE_CA_FILE")
        self._cert_file = _file(cert_file, "ACKGATE_CERT_FILE")
        self._key_file = _file(key_file, "ACKGATE_KEY_FILE")
        if bool(self._cert_file) != bool(self._key_file):
            raise ValueError(
                "cert_file (ACKGATE_CERT_FILE) and key_file (ACKGATE_KEY_FILE) go together"
            )
        self.tls = scheme == "https" or bool(self._ca_file or self._cert_file)
        if self.tls:
            self._credentials()

    def connect(self, max_receive_bytes: int = 4 << 20) -> grpc.Channel:
        """Returns a channel with a connection of its own. Reads the TLS files afresh."""
        options = (*_CHANNEL_OPTIONS, ("grpc.max_receive_message_length", max_receive_bytes))
        if self.tls:
            return grpc.secure_channel(self.address, self._credentials(), options)
        return grpc.insecure_channel(self.address, options)

    def _credentials(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(
            root_certificates=_read(self._ca_file),
            private_key=_read(self._key_file),
            certificate_chain=_read(self._cert_file),
        )


def _parse(server: str) -> tuple[str, str]:
    """Returns the scheme and HOST:PORT."""
    # The address is not quoted, since a wrong one may hold a password.
    mistake = ValueError("the server must be HOST:PORT, http://HOST:PORT or https://HOST:PORT")
    try:
        url = urlsplit(server.strip() if "://" in server else f"//{server.strip()}")
        port = url.port or _DEFAULT_PORTS.get(url.scheme)
    except ValueError:
        raise mistake from None
    extras = url.path.strip("/") or url.query or "@" in url.netloc
    if url.scheme not in _DEFAULT_PORTS or not url.hostname or extras:
        raise mistake
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    return url.scheme, f"{host}:{port}"


def _bearer(token: str) -> tuple[tuple[str, str], ...]:
    token = token.strip()
    # gRPC would refuse it too, but with the token in its error.
    if not (token.isascii() and token.isprintable()):
        raise ValueError("the token must be printable ASCII")
    return (("authorization", f"Bearer {token}"),) if token else ()


def _file(given: File | None, variable: str) -> Path | None:
    name = os.environ.get(variable) if given is None else given
    return Path(name).absolute() if name else None


def _read(file: Path | None) -> bytes | None:
    return file.read_bytes() if file else None
