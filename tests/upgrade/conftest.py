"""The service that each test upgrades."""

from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("service", "traffic")

from service import Service  # noqa: E402 (it must be registered before it is imported)


@pytest.fixture
def service(request, rig) -> Iterator[Service]:
    """On one nats-server, or on as many as the test's parameter says."""
    service = Service(rig, nodes=getattr(request, "param", 1))
    yield service
    service.check()
