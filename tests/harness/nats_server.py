"""A nats-server from the PATH, with JetStream."""

import re
from pathlib import Path

from .ports import HOST
from .process import Process
from .waiting import eventually


def account(jetstream: str = "", limits: str = "") -> str:
    """A server's configuration, which puts every client in one account with these limits."""
    return (
        f"accounts {{ APP {{\njetstream {{ {jetstream} }}\nlimits {{ {limits} }}\n"
        "users: [{ user: app, password: app }]\n} }\nno_auth_user: app"
    )


class NatsServer(Process):
    """Keeps its port and its data over restarts. `config` is added to its configuration file."""

    def __init__(self, folder: Path, port: int, config: str = "") -> None:
        super().__init__(folder)
        self.port = port
        self.url = f"nats://{HOST}:{port}"
        self.config = config

    def start(self) -> "NatsServer":
        (self.folder / "nats.conf").write_text(
            f'listen: "{HOST}:{self.port}"\nserver_name: "{self.folder.name}"\n{self.config}\n'
        )
        seen = len(self.output())
        self.spawn("nats-server", "--config", "nats.conf", "--jetstream", "--store_dir", "data")

        def ready() -> bool:
            self.check_alive()
            return "Server is ready" in self.output()[seen:]

        eventually(ready)
        return self

    def reconfigure(self, config: str) -> None:
        """Restarts it with another configuration."""
        self.terminate()
        self.config = config
        self.start()

    @property
    def version(self) -> tuple[int, int]:
        """Major and minor, once it has been started."""
        major, minor = re.search(r"Version: +(\d+)\.(\d+)", self.output()).groups()
        return int(major), int(minor)
