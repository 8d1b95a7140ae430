use std::time::Duration;

use super::*;
use crate::model::{Backoff, Policy, Start};

const EVERY_KEY: &str = r#"
listen = "0.0.0.0:1"
shutdown_grace = "3s"

[nats]
url = ["nats://a:1", "${SECOND}"]
prefix = "gate-2"

[streams.ORDERS]
subjects = ["orders.>"]
retention = "workqueue"

[subscriptions.billing]
stream = "ORDERS"
subjects = ["orders.*.placed", "orders.$${x}"]
start = 2026-01-31T09:00:00Z
timeout = "1m 30s"
max_in_flight = 1_0
max_waiting = "${WAITING}"
max_attempts = "unlimited"
max_losses = 2
backoff = { initial = "1.5s", factor = 1.5, jitter = 0 }
max_delay = "1d"
id = { all = ["json:/source", { first = ["header:Id", "sequence"] }] }
dedupe_window = "off"
dedupe_max_ids = 5
key = "subject:2"
version = "json:/a~1\"b"
version_retention = "30d"
max_keys = 7
ordered = true
dead_letter = { payload = false, max_age = "2h", max_bytes = "1KiB" }
"#;

fn parse(text: impl AsRef<[u8]>) -> Result<Config, Mistake> {
    let env = |name: &str| match name {
        "SECOND" => Some("nats://b:2".to_owned()),
        "WAITING" => Some("77".to_owned()),
        _ => None,
    };
    Config::parse("a.toml", text.as_ref(), &env)
}

#[test]
fn every_key_is_read_and_survives_the_registry() {
    let config = parse(EVERY_KEY).unwrap();
    let policy = &config.subscriptions["billing"];
    assert_eq!(config.nats.servers[1].port(), 2);
    assert_eq!(config.streams["ORDERS"].retention, "workqueue");
    assert_eq!(policy.subjects, ["orders.${x}", "orders.*.placed"]);
    assert_eq!((policy.max_in_flight, policy.max_waiting), (10, 77));
    assert_eq!((policy.max_attempts, policy.dedupe_window), (None, None));
    assert_eq!(policy.backoff.delay(2, 0.0).as_millis(), 2250);
    assert_eq!(policy.dead_letter.max_bytes, Some(1024));
    assert!(matches!(policy.start, Start::Time(_)));

    let mut listed = Policy::new("S");
    listed.backoff = Backoff::List(vec![Duration::from_millis(5)]);
    for policy in [policy, &Policy::new("S"), &listed] {
        assert_eq!(
            subscription::restore(&subscription::store(policy)).as_ref(),
            Ok(policy)
        );
    }
}

#[test]
fn a_windows_file_reads_the_same() {
    let windows = parse(format!("\u{feff}{}", EVERY_KEY.replace('\n', "\r\n")));
    assert_eq!(
        windows.unwrap().subscriptions,
        parse(EVERY_KEY).unwrap().subscriptions
    );
}

#[test]
fn a_mistake_has_its_line_and_its_fix() {
    for (line, fix) in [
        ("max_atempts = 3", "did you mean `max_attempts`?"),
        ("colour = 3", "the keys here are stream, subjects"),
        ("timeout = 30", "such as \"30s\""),
        ("timeout = \"30\"", "such as \"30s\""),
        ("timeout = \"5M\"", "a duration like"),
        ("timeout = \"0s\"", "at least 1ms"),
        ("timeout = 30s", "this is not TOML"),
        ("max_attempts = 0", "from 1 to 1000000000, or \"unlimited\""),
        ("max_in_flight = -1", "from 1 to"),
        ("version = \"json:/v\"", "needs `key`"),
        ("ordered = true", "needs `key`"),
        ("ordered = \"yes\"", "true or false"),
        ("id = \"json:id\"", "starts with a slash"),
        ("id = [\"subject\"]", "{ first = [...] }"),
        ("key = \"subject:0\"", "counted from 1"),
        ("backoff = []", "empty list"),
        (
            "backoff = { initial = \"1m\", max = \"1s\" }",
            "at least 1m",
        ),
        ("subjects = [\"a.*\", \"a.b\"]", "overlapping"),
        ("subjects = [\"a. b\"]", "white space"),
        ("start = \"yesterday\"", "a time like"),
        ("key = \"${NOPE}\"", "environment variable NOPE"),
        ("[subscriptions.\"a.b\"]", "bad name"),
        ("[subscriptions.b]", "has no stream"),
        ("[subscription.b]", "did you mean `subscriptions`?"),
        ("[streams.B]", "has no subjects"),
    ] {
        let text = format!("[subscriptions.a]\nstream = \"S\"\n{line}\n");
        let error = parse(text).err().unwrap().to_string();
        assert!(
            error.starts_with("a.toml:3: ") && error.contains(fix),
            "{line}: {error}"
        );
    }
}

#[test]
fn other_encodings_are_named() {
    for bytes in [&b"# ok\n# caf\xe9"[..], b"# ok\nl\0i\0"] {
        let error = parse(bytes).err().unwrap().to_string();
        assert_eq!(
            error,
            "a.toml:2: this is not UTF-8 text; save the file as UTF-8"
        );
    }
}
