"""Real processes under load and seeded faults, and a checker of what they saw. See `make chaos`."""
