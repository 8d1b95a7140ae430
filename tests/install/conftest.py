"""The fixtures of the process tests."""

from process.conftest import *  # noqa: F403
