"""Mistakes in `[tokens]`, `[tls]` and the login of `[nats]`, and the examples of the manual."""

import shutil
from pathlib import Path

import pytest
from harness.certificates import Authority
from harness.commands import ackgate
from harness.nats_keys import Nkey, Operator
from harness.ports import HOST
from harness.security import documented, secret

SECRET = secret("private")
TOKEN = f'[tokens.team]\nsecret = "{SECRET}"\n'
IDENTITY = '[tls]\ncert_file = "ca-1.pem"\nkey_file = "ca-1.key"\n'

# The text, the lines that may be blamed, and what the message must name.
MISTAKES = {
    "unknown key": (TOKEN + 'alow = ["work"]', [3], "did you mean `allow`?"),
    "unknown permission": (TOKEN + 'allow = ["write"]', [3], "payloads"),
    "publish as a permission": (TOKEN + 'allow = ["publish"]', [3], "allow"),
    "bad filter": (TOKEN + 'publish = ["orders..x"]', [3], "publish"),
    "filter as a pattern": (TOKEN + 'subscriptions = ["billing.>"]', [3], "subscriptions"),
    "no streams": (TOKEN + "max_workers = 0", [3], "max_workers"),
    "no secret": ('[tokens.team]\nallow = ["work"]', [1], "secret_file"),
    "both secrets": (TOKEN + 'secret_file = "one.txt"', [1, 2, 3], "secret_file"),
    "empty secret": ('[tokens.team]\nsecret = ""', [2], "secret"),
    "unsendable secret": (f'[tokens.team]\nsecret = "{SECRET}é"', [2], "secret"),
    "secret in a list": (f'[tokens.team]\nsecret = ["{SECRET}"]', [2], "secret"),
    "unquoted secret": (f"[tokens.team]\nsecret = {SECRET}", [2], "quote"),
    "secret for a table": (f'[tokens]\nteam = "{SECRET}"', [2], "tokens.team"),
    "unset variable": ('[tokens.team]\nsecret = "${NO_SUCH}"', [2], "NO_SUCH"),
    "shared secret": (TOKEN + TOKEN.replace("team", "other"), [1, 2, 3, 4], "team"),
    "no key": ('[tls]\ncert_file = "ca-1.pem"', [1, 2], "key_file"),
    "no certificate": ('[tls]\nkey_file = "ca-1.key"', [1, 2], "cert_file"),
    "only client roots": ('[tls]\nclient_ca_file = "ca.pem"', [1, 2], "cert_file"),
    "no password": ('[nats]\nuser = "ann"', [1, 2], "password"),
    "no user": (f'[nats]\npassword = "{SECRET}"', [1, 2], "user"),
    "two logins": (f'[nats]\ntoken = "{SECRET}"\nuser = "a"\npassword = "b"', [1, 2, 3], "token"),
    "bad seed": (f'[nats]\nnkey = "{SECRET}"', [2], "seed"),
    "public key for seed": (f'[nats]\nnkey = "{Nkey("user").public}"', [2], "seed"),
    "bad domain": ('[nats]\ndomain = "a.b"', [2], "domain"),
    "tls as a word": ('[nats]\ntls = "yes"', [2], "true"),
    "no key toward NATS": ('[nats]\ntls = { cert_file = "ca-1.pem" }', [2], "key_file"),
    "no servers": ("[nats]\nurl = []", [2], "url"),
}
# The text, and the file in it that cannot be used.
BAD_FILES = {
    "missing secrets": ('[tokens.team]\nsecret_file = "missing"', "missing"),
    "three secrets": ('[tokens.team]\nsecret_file = "three.txt"', "three.txt"),
    "missing certificate": (IDENTITY.replace("ca-1.pem", "missing"), "missing"),
    "key for certificate": (IDENTITY.replace("1.pem", "2.key"), "ca-2.key"),
    "certificate for key": (IDENTITY.replace("1.key", "2.pem"), "ca-2.pem"),
    "another's key": (IDENTITY.replace("1.key", "2.key"), "ca-2.key"),
    "no client roots": (IDENTITY + 'client_ca_file = "one.txt"', "one.txt"),
    "no roots": (IDENTITY + 'ca_file = "one.txt"', "one.txt"),
    "missing credentials": ('[nats]\ncredentials_file = "missing"', "missing"),
    "bad credentials": ('[nats]\ncredentials_file = "one.txt"', "one.txt"),
    "missing roots of NATS": ('[nats]\ntls = { ca_file = "missing" }', "missing"),
}


@pytest.fixture
def refusal(tmp_path):
    """What a command says of a configuration. It never has a secret in it."""
    authority = Authority(tmp_path, "ca")
    keys = [Path(authority.issue().key_file).read_text().splitlines()[1] for _ in range(2)]
    (tmp_path / "one.txt").write_text(SECRET)
    (tmp_path / "three.txt").write_text("\n".join(map(secret, "abc")))

    def refusal(text: str, *command: str) -> str:
        (tmp_path / "my.toml").write_text(text + "\n")
        stderr = ackgate(*command, "--config", "my.toml", code=1, cwd=tmp_path).stderr
        assert not any(private in stderr for private in (secret(""), *keys))
        return stderr

    return refusal


@pytest.mark.parametrize(("text", "lines", "word"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_refused_with_its_line(refusal, text, lines, word):
    stderr = refusal(text, "check")
    assert stderr.startswith(tuple(f"error: my.toml:{line}: " for line in lines))
    assert word in stderr


@pytest.mark.parametrize(("text", "file"), BAD_FILES.values(), ids=BAD_FILES)
def test_serve_names_a_file_that_it_cannot_use(rig, refusal, text, file):
    flags = ("--listen", "--http-listen", "--nats-url")
    assert file in refusal(text, "serve", *(f"{f}={HOST}:{rig.ports.claim()}" for f in flags))


def test_the_manuals_examples_are_valid(tmp_path):
    authority = Authority(tmp_path, "ca")
    identity = authority.issue()
    shutil.copy(identity.cert_file, tmp_path / "gateway.pem")
    shutil.copy(identity.key_file, tmp_path / "gateway.key")
    (tmp_path / "operators.secret").write_text(SECRET)
    (tmp_path / "ackgate.creds").write_text(Operator().credentials(Nkey("user")))
    tables = ("[tls]", "[tokens.billing-team]", "[nats]")
    (tmp_path / "my.toml").write_text("".join(map(documented, tables)))

    done = ackgate("check", "--config", "my.toml", cwd=tmp_path, BILLING_TOKEN=secret("billing"))
    assert "is valid" in done.stdout
    assert secret("") not in done.stdout + done.stderr
