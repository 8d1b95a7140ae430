"""Stubs generated from proto/ackgate/v1 by `make generate`."""
