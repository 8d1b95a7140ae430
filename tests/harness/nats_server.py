"""A nats-server from the PATH, with JetStream."""

import re
from pathlib import Path

from .ports import HOST
from .process import Process
from .waiting import eventually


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

    @property
    def version(self) -> tuple[int, int]:
        """Major and minor, once it has been started."""
        major, minor = re.search(r"Version: +(\d+)\.(\d+)", self.output()).groups()
        return int(major), int(minor)
