"""Keeps a Redis cache of products right, however updates are repeated or reordered.

An update on `products.ID` is {"version": 7, "product": {...}}, or {"version": 8, "deleted": true}.
Readers use `HGET product:ID json`, which is nil for a product that is deleted or unknown.
"""

import json
import logging
import os

import redis

from ackgate import Message, Terminate, Worker

cache = redis.Redis.from_url(
    os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"), socket_timeout=5
)

# The gateway skips what is older than a recorded version, and runs one update of a key at a time.
# But a worker that stalled past its lease can still write late, and only Redis can refuse that.
# So a delete keeps the version too. Versions are compared as padded text, since Lua's numbers
# are not exact above 2^53.
write_if_newer = cache.register_script("""
    if (redis.call('HGET', KEYS[1], 'version') or '') >= ARGV[1] then return end
    redis.call('HSET', KEYS[1], 'version', ARGV[1])
    if ARGV[2] == '' then
        redis.call('HDEL', KEYS[1], 'json')
    else
        redis.call('HSET', KEYS[1], 'json', ARGV[2])
    end
""")

worker = Worker()


@worker.handler("cache", concurrency=16)
def update(message: Message) -> None:
    change = message.json()  # The gateway has found a version in it, so it is a JSON object.
    if change.get("deleted") is True:
        product = ""
    elif isinstance(change.get("product"), dict):
        product = json.dumps(change["product"])
    else:
        raise Terminate('an update needs "product" or "deleted": true')
    # If Redis is away this raises, which naks, and the update comes back after the backoff.
    write_if_newer([f"product:{message.key}"], [f"{message.version:020}", product])


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    worker.run()
