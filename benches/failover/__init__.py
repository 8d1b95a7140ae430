"""How long work pauses when replicas come and go, and what a subscription costs."""
