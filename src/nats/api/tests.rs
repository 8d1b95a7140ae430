use serde_json::{Value, from_value, json, to_value};

use super::*;
use crate::nats::{Error, ErrorCode};

/// A request as it goes over the wire: its subject, a space, and its body.
fn sent(request: impl Request) -> String {
    let body = request.body();
    format!("{} {}", request.subject(), str::from_utf8(&body).unwrap())
}

#[test]
fn requests_about_streams_have_the_servers_names() {
    let stream = "S";
    let info = |detail| sent(GetStreamInfo { stream, detail });
    let subjects = |offset| {
        Some(Detail::Subjects {
            subjects_filter: "a.>",
            offset,
        })
    };
    let deleted = Some(Detail::Deleted {
        deleted_details: true,
    });
    let get = |get| sent(GetMessage::new(stream, get));
    let purge = |filter, before| {
        sent(PurgeStream {
            stream,
            filter,
            before,
        })
    };
    for (request, expected) in [
        (info(None), "STREAM.INFO.S "),
        (
            info(subjects(0)),
            r#"STREAM.INFO.S {"subjects_filter":"a.>"}"#,
        ),
        (
            info(subjects(7)),
            r#"STREAM.INFO.S {"subjects_filter":"a.>","offset":7}"#,
        ),
        (info(deleted), r#"STREAM.INFO.S {"deleted_details":true}"#),
        (get(Get::At(3)), r#"STREAM.MSG.GET.S {"seq":3}"#),
        (
            get(Get::From(3, ">")),
            r#"STREAM.MSG.GET.S {"seq":3,"next_by_subj":">"}"#,
        ),
        (
            get(Get::Last("a")),
            r#"STREAM.MSG.GET.S {"last_by_subj":"a"}"#,
        ),
        (purge(None, Some(9)), r#"STREAM.PURGE.S {"seq":9}"#),
        (purge(Some("a"), None), r#"STREAM.PURGE.S {"filter":"a"}"#),
        (sent(DeleteStream(stream)), "STREAM.DELETE.S "),
    ] {
        assert_eq!(request, expected);
    }
}

#[test]
fn requests_about_consumers_have_the_servers_names() {
    let (stream, name) = ("S", "C");
    assert_eq!(sent(GetConsumerInfo { stream, name }), "CONSUMER.INFO.S.C ");
    assert_eq!(
        sent(DeleteConsumer { stream, name }),
        "CONSUMER.DELETE.S.C "
    );
    assert_eq!(sent(ListConsumers { stream }), "CONSUMER.LIST.S {}");
    let create = CreateConsumer {
        stream,
        name,
        config: &ConsumerConfig::starting_at(Some(5)),
        action: Some(Action::Create),
    };
    let config = json!({ "deliver_policy": "by_start_sequence", "opt_start_seq": 5 });
    let expected = json!({ "stream_name": "S", "config": config, "action": "create" });
    assert_eq!(to_value(create).unwrap(), expected);
}

#[test]
fn a_streams_unknown_fields_and_words_are_sent_back() {
    let mut given = json!({
        "name": "S", "subjects": ["a.>"], "num_replicas": 3, "max_bytes": 100, "max_msgs": -1,
        "retention": "workqueue", "storage": "tape", "discard": "old", "first_seq": u64::MAX,
        "placement": { "tags": ["ssd"] }, "sources": [{ "name": "T", "opt_start_seq": 4 }],
    });
    let mut config: StreamConfig = from_value(given.clone()).unwrap();
    assert_eq!(config.retention, Some(Retention::WorkQueue));
    (config.max_bytes, given["max_bytes"]) = (NO_LIMIT, json!(-1));
    assert_eq!(to_value(UpdateStream(&config)).unwrap(), given);
}

#[test]
fn a_consumers_unknown_fields_and_words_are_sent_back_and_cleared_ones_are_not() {
    let kept = json!({
        "durable_name": "C", "ack_policy": "explicit", "deliver_policy": "by_start_time",
        "opt_start_time": "2024-01-01T00:00:00Z", "max_waiting": 512, "max_ack_pending": -1,
        "num_replicas": 0, "metadata": { "team": "billing" },
    });
    let mut given = kept.clone();
    (given["backoff"], given["max_deliver"]) = (json!([1, 2]), json!(5));
    let mut config: ConsumerConfig = from_value(given.clone()).unwrap();
    assert_eq!(to_value(&config).unwrap(), given);
    config.rules = DeliveryRules::default();
    assert_eq!(to_value(&config).unwrap(), kept);
}

#[test]
fn a_refusal_is_known_by_its_code() {
    let refusal = br#"{"error":{"code":404,"err_code":10059,"description":"any words"}}"#;
    let error = read_answer::<Value>(refusal).unwrap_err();
    assert!(error.is(ErrorCode::STREAM_NOT_FOUND) && !error.is_full());
    assert_eq!(error.to_string(), "any words (error 10059)");
    let full = read_answer::<Value>(br#"{"error":{"err_code":10077}}"#);
    assert!(full.unwrap_err().is_full());
}

#[test]
fn an_answer_that_is_not_jetstreams_is_not_quoted() {
    for answer in [&b"secret"[..], br#"{"seq":"secret"}"#] {
        let expected = Error::other("the answer was not one of JetStream's");
        assert_eq!(read_answer::<PublishAck>(answer).unwrap_err(), expected);
    }
}
