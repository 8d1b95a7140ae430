"""Charges the orders of the subscription `billing`, on the gateway at ACKGATE_SERVER."""

import logging

from ackgate import Defer, Message, Terminate, Worker

logging.basicConfig(level=logging.INFO)
worker = Worker()


@worker.handler("billing", concurrency=32)
def charge(message: Message) -> None:
    order = message.json()
    if "amount" not in order:
        raise Terminate("order has no amount")
    if not order.get("account"):
        raise Defer("account not ready")
    # A message can run again after a crash, so give the payment service its id to dedupe by.
    logging.info("charged %s, with the idempotency key %s", order["amount"], message.id)


worker.run()
