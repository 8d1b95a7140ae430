"""The files of deploy/, held against a real gateway. `make lint-deploy` checks their syntax."""

import json
import re
import urllib.parse
from collections import defaultdict
from http.client import HTTPConnection

import yaml
from harness import PATIENCE, ack, eventually, terminate
from harness.commands import REPOSITORY, ackgate
from harness.nats_server import account
from harness.security import BILLING, apply, assert_flows, secret, secure_gateway

DEPLOY = REPOSITORY / "deploy"
# Prometheus adds these to what it scrapes.
TARGET_LABELS = {"job", "instance"}


def read(path: str) -> str:
    return (DEPLOY / path).read_text()


def resource(path: str, kind: str) -> dict:
    (found,) = (each for each in yaml.safe_load_all(read(path)) if each["kind"] == kind)
    return found["spec"]


def shutdown_grace(path: str) -> int:
    return int(re.search(r'^shutdown_grace = "(\d+)s"', read(path), re.MULTILINE)[1])


def queries() -> list[str]:
    (group,) = yaml.safe_load(read("prometheus/alerts.yaml"))["groups"]
    dashboard = json.loads(read("grafana/dashboard.json"))
    return [
        *(rule["expr"] for rule in group["rules"]),
        *(target["expr"] for panel in dashboard["panels"] for target in panel["targets"]),
        *(each["query"] for each in dashboard["templating"]["list"] if each["type"] == "query"),
    ]


def scrape(gateway) -> dict[str, dict[str, set[str]]]:
    """By metric and label, the values that it has."""
    found: dict[str, dict[str, set[str]]] = {}
    for name, labels in re.findall(r"^(\w+)(\S*) ", gateway.http("/metrics")[1], re.MULTILINE):
        values = found.setdefault(name, defaultdict(set))
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            values[label].add(value)
    return found


def test_every_metric_label_and_value_that_a_query_names_is_served(rig):
    nats = rig.nats_server(account("max_file: 64MB")).start()
    orders = rig.jetstream(nats).stream("ORDERS").create()
    gateway = rig.gateway(nats, {"subscriptions": BILLING}).start()
    orders.publish(id="good"), orders.publish(id="bad")
    gateway.worker(lambda delivery: ack() if delivery.id == "good" else terminate())
    gateway.wait_counts(succeeded=1, dead=1)
    late = {"ackgate_backlog", "ackgate_storage_used_bytes"}
    served = eventually(lambda: scrape(gateway), lambda found: late <= found.keys())
    # No one gateway shows every cause.
    causes = re.findall(r'=> "(\w+)",', (REPOSITORY / "src/translate/blocker.rs").read_text())
    served["ackgate_blocked"]["blocked_by"].update(causes)

    for query in queries():
        selectors = re.findall(r"(ackgate_\w+)(?:\{(.*?)\})?", query)
        assert selectors, query
        groupings = re.findall(r"\b(?:by|on) \((.*?)\)", query)
        grouped = {label for labels in groupings for label in labels.split(", ")}
        for name, matchers in selectors:
            assert name in served, query
            assert grouped <= served[name].keys() | TARGET_LABELS, query
            for label, values in re.findall(r'(\w+)[=!]~?"(.*?)"', matchers):
                assert label in served[name].keys() | TARGET_LABELS, query
                assert "$" in values or set(values.split("|")) <= served[name][label], query


def test_the_counter_of_dead_letters_is_there_before_the_first(orders, serve):
    """Or `increase` would miss that one."""
    gateway = serve()
    dead = r'^ackgate_endings_total\{.*ending="dead".*\} 0'
    eventually(lambda: re.search(dead, gateway.http("/metrics")[1], re.MULTILINE))


def test_a_subscription_that_nobody_can_claim_shows_as_unowned(rig):
    gateway = rig.gateway(rig.nats_server(), {"subscriptions": BILLING}).start(ready=False)
    unowned = 'ackgate_owned{subscription="billing"} 0'
    eventually(lambda: gateway.http("/metrics")[1], lambda text: unowned in text)


def test_the_compose_configuration_serves(rig, nats):
    service = yaml.safe_load(read("compose/compose.yaml"))["services"]["ackgate"]
    gateway = secure_gateway(rig, nats, read("compose/ackgate.toml"), token=secret("compose"))
    gateway.env |= dict.fromkeys(service["environment"], secret("compose"))
    assert_flows(gateway.start())
    grace = int(service["stop_grace_period"].removesuffix("s"))
    assert grace > shutdown_grace("compose/ackgate.toml")


def test_the_kubernetes_configuration_answers_its_probes_and_its_scaler(rig, nats, orders):
    config = read("kubernetes/ackgate.toml")
    gateway = secure_gateway(rig, nats, config, token=secret("operators"))
    for name in re.findall(r'secret_file = "(.*)"', config):
        (gateway.folder / name).write_text(secret(name))
    apply(gateway.start(), BILLING)
    orders.fill(3)

    (container,) = resource("kubernetes/gateway.yaml", "Deployment")["template"]["spec"][
        "containers"
    ]
    for probe in ("readinessProbe", "livenessProbe"):
        assert gateway.http(container[probe]["httpGet"]["path"])[0] == 200

    (trigger,) = resource("kubernetes/scaler.yaml", "ScaledObject")["triggers"]
    path = urllib.parse.urlsplit(trigger["metadata"]["url"]).path
    # As it arrives through the Service.
    headers = {
        "Host": urllib.parse.urlsplit(trigger["metadata"]["url"]).netloc,
        "Authorization": f"Bearer {secret('autoscaler')}",
    }

    def demand() -> object:
        connection = HTTPConnection(gateway.http_address, timeout=PATIENCE)
        try:
            connection.request("GET", path, headers=headers)
            return json.load(connection.getresponse()).get(trigger["metadata"]["valueLocation"])
        finally:
            connection.close()

    eventually(demand, lambda found: found == 3)
    gateway.holding("billing-team").worker(lambda _: ack())
    eventually(demand, lambda found: found == 0)


def test_kubernetes_waits_out_a_shutdown():
    pod = resource("kubernetes/gateway.yaml", "Deployment")["template"]["spec"]
    _, sleep = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    needed = int(sleep) + shutdown_grace("kubernetes/ackgate.toml")
    assert pod["terminationGracePeriodSeconds"] > needed


def test_serve_knows_the_variables_that_the_image_and_the_pod_set():
    named = set(re.findall(r"ACKGATE_\w+", read("Dockerfile") + read("kubernetes/gateway.yaml")))
    assert named and named <= set(re.findall(r"ACKGATE_\w+", ackgate("serve", "--help").stdout))


def test_the_images_build_context_has_all_that_the_crate_includes():
    manifest = (REPOSITORY / "Cargo.toml").read_text()
    included = json.loads(re.search(r"^include = (\[.*?\])", manifest, re.M | re.S)[1])
    needed = {"/Cargo.toml", "/Cargo.lock", *included}
    assert set(re.findall(r"^!(.*)", read("Dockerfile.dockerignore"), re.MULTILINE)) == needed
