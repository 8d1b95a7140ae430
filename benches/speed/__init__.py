"""Throughput, latency, growth, flow control and a soak: `make bench` and its like."""
