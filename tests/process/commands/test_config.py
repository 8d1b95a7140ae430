"""`ackgate check`, and what it says of a file."""

import json

import pytest
from harness.commands import REPOSITORY, ackgate

VALID = """\
# Orders of the café
[streams.ORDERS]
subjects = ["orders.>"]

[subscriptions.billing]
stream = "ORDERS"
"""
SAVED_AS = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf and bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.fixture
def check(tmp_path):
    def check(content: str | bytes, *flags: str, code: int = 0, **env: str):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / "my.toml").write_bytes(data)
        return ackgate("check", "--config", "my.toml", *flags, code=code, cwd=tmp_path, **env)

    return check


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(check, save):
    assert check(save(VALID)).stdout == "my.toml is valid: 1 stream, 1 subscription\n"
    names = json.loads(check(save(VALID), "--json").stdout)
    assert names == {"streams": ["ORDERS"], "subscriptions": ["billing"]}
    assert check(save(VALID + "timeout = 5\n"), code=1).stderr.startswith("error: my.toml:7: ")


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("max_atempts = 3", "did you mean `max_attempts`?"),
        ("colour = 3", "the keys here are stream, subjects"),
        ("timeout = 30", 'such as "30s"'),
        ('timeout = "5M"', '"5m"'),
        ('backoff = ["1s", "5"]', 'such as "5s"'),
        ("backoff = []", "add an entry"),
        ("backoff = { jitter = 2 }", "from 0 to 1"),
        ('version = "json:/version"', "needs `key`; add one"),
        ("ordered = true", "needs `key`; add one"),
        ('ordered = "yes"', "true or false"),
        ("max_attempts = 0", 'or "unlimited"'),
        ('id = "event_id"', "json:/"),
        ('key = "subject:0"', "from 1"),
        ('subjects = ["orders..placed"]', 'like "orders.*.placed"'),
        ('subjects = ["orders.>", "orders.1"]', "keep one"),
        ('start = "yesterday"', '"all", "new", a sequence'),
        ('key = "${NO_SUCH_VARIABLE}"', "NO_SUCH_VARIABLE; set it"),
        ('stream = "AGAIN"', "duplicate key"),
        ("key = subject:2", "quote"),
        ("[subscriptions.email]", 'as in stream = "ORDERS"'),
        ("rate = 100", 'like "100/s"'),
        ('on_dead = "hold"', "add ordered = true"),
        ("per_tenant = { max_in_flight = 5 }", "needs `tenant`; add one"),
        ("max_keys = 6\n[limits]\nmax_keys = 5", "raise `limits.max_keys`"),
        ('[subscriptions."a b"]', "letters, digits"),
        ("[subscription.email]", "did you mean `subscriptions`?"),
    ],
)
def test_a_mistake_is_refused_with_file_line_and_fix(check, line, fix):
    done = check(f"{VALID}{line}\n", code=1)
    assert done.stderr.startswith("error: my.toml:7: ")
    assert fix in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_another_encoding_is_named(check, encoding):
    stderr = check(VALID.encode(encoding), code=1).stderr
    assert stderr == "error: my.toml:1: this is not UTF-8 text; save the file as UTF-8\n"


def test_a_no_break_space_is_named(check):
    stderr = check(VALID + 'timeout\u00a0= "5s"\n', code=1).stderr
    assert "my.toml:7: " in stderr
    assert "no-break space" in stderr


def test_variables_come_from_the_environment(check):
    text = VALID + 'max_attempts = "${ATTEMPTS}"\n'
    assert "is valid" in check(text, ATTEMPTS="3").stdout
    assert "my.toml:7: " in check(text, code=1, ATTEMPTS="many").stderr


def test_a_wrong_url_is_not_repeated(check):
    stderr = check('[nats]\nurl = "ftp://ann:hunter2@127.0.0.1"\n', code=1).stderr
    assert "my.toml:2: `nats.url`" in stderr
    assert "hunter2" not in stderr


def test_a_missing_file_is_named(tmp_path):
    stderr = ackgate("check", "--config", "none.toml", code=1, cwd=tmp_path).stderr
    assert stderr.startswith("error: cannot read none.toml: ")


@pytest.mark.parametrize("command", ["serve", "dev"])
def test_servers_refuse_a_mistake_before_they_start_anything(check, tmp_path, command):
    refusal = check(VALID + "timeout = 30\n", code=1).stderr
    assert ackgate(command, "--config", "my.toml", code=1, cwd=tmp_path).stderr == refusal
    assert [path.name for path in tmp_path.iterdir()] == ["my.toml"]


def test_the_file_may_be_named_by_a_variable():
    file = REPOSITORY / "examples/demo/ackgate.toml"
    assert ackgate("check", ACKGATE_CONFIG=str(file)).stdout.startswith(f"{file} is valid")
