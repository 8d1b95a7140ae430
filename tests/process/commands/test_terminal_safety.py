"""No command lets text from a message, a worker or an operator put controls on a terminal."""

import json

from harness import nak, terminate
from harness.repairs import REDRIVE, REPLAY, start, wait_repair
from harness.terminal import on_terminal
from test_cli_output import CONTROLS, assert_plain

# A subject or a header holds no line end.
ONE_LINE = "\x1b]0;title\x07\x9b2J\u202e"


def test_every_command_shows_controls_as_text(orders, serve):
    gateway = serve(id="json:/id", key="json:/key", backoff=["1h"], ordered=True)
    verdicts = {"dead": terminate(CONTROLS), "wait": nak(CONTROLS)}
    names = {"worker_name": CONTROLS, "handler_version": CONTROLS}
    gateway.worker(lambda delivery: verdicts.get(delivery.id[:4]), slots=5, **names)
    for id, key in (("dead", "a"), ("wait", "b"), ("next", "b"), ("runs", "c"), ("skip", "c")):
        payload = json.dumps({"id": id + CONTROLS, "key": key + CONTROLS}, ensure_ascii=False)
        orders.publish(payload, subject=f"orders.{ONE_LINE}", headers={"Note": ONE_LINE})
    gateway.wait_status(dead=1, in_flight=1, waiting=3)
    dead, signed = ("--id", "dead" + CONTROLS), ("--note", CONTROLS, "--user", CONTROLS)
    gateway.cli("skip", "billing", "--id", "skip" + CONTROLS, *signed)
    id = start(gateway, *REDRIVE, *dead, "--id", CONTROLS, *signed)
    wait_repair(gateway, id, state="finished")

    for code, *words in (
        (0, "status", "billing", "--workers"),
        (0, "status", "billing", "--messages"),
        (0, "peek", "billing", "--from-seq", 1),
        (0, "explain", "billing", "--key", "b" + CONTROLS),
        (0, "explain", "billing", "--id", "runs" + CONTROLS),
        (0, "explain", "billing", *dead),
        (0, "explain", "billing", "--id", CONTROLS),
        (0, "dead", "list", "billing"),
        (0, "dead", "group", "billing"),
        (0, "dead", "show", "billing", *dead),
        (0, "dead", "export", "billing"),
        (1, *REDRIVE, *dead, "--id", CONTROLS, "--wait", "--yes", *signed),
        (1, *REPLAY, *dead, "--wait", "--yes", *signed),
        (1, *REPLAY, "--all", "--to", CONTROLS),
        (0, "repairs"),
        (0, "repairs", "show", id),
        (0, "repairs", "report", id),
        (0, "repairs", "cancel", id),
        (1, "repairs", "show", CONTROLS),
        (0, "audit"),
    ):
        for flags in ((), ("--json",)):
            done = gateway.cli(*words, *flags, code=code)
            output = (done.stdout + done.stderr).decode()
            assert "title" in output, words
            assert_plain(output)
    assert_plain(gateway.cli("status", "billing").stdout.decode())
    listed = f"id\n{ONE_LINE},x\n".encode()
    assert_plain(gateway.cli(*REDRIVE, "--ids-from", "-", stdin=listed, code=1).stderr.decode())

    # As JSON, the text reads back as it was.
    (entry,) = (e for e in gateway.cli_json("audit") if e["action"] == "skip")
    assert entry["note"] == CONTROLS
    with on_terminal(gateway, "status", "billing", "--watch") as screen:
        screen.wait_for("second-line")
        drawn = screen.written.decode(errors="replace")
        assert_plain(drawn.replace("\x1b[H\x1b[2J", "").replace("\r\n", "\n"))
