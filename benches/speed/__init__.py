"""Throughput, latency, growth and a soak: `make bench`, `bench-growth` and `bench-soak`."""
