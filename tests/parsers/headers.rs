//! Header blocks, and the messages that are made of them.

use ackgate::{
    model::{Message, Time},
    nats::raw::{Raw, header_block, lossy_headers},
    proto::api::{Delivery, Header, Publication},
    publication,
};
use async_nats::{HeaderName, StatusCode};

use crate::input::Input;

const NAMES: &[&str] = &["A", "a", "b", "-", "Nats-Msg-Id", "nats-msg-id"];
const VALUES: &[&str] = &[
    "1", "x", "é", ":", " ", "\t", "\r", "\u{a0}", "\u{85}", "\r\n ",
];

pub fn check(input: &mut Input) -> bool {
    what_is_published_is_readable(input);
    let mut block = b"NATS/1.0".to_vec();
    if input.one_in(4) {
        block.extend(input.bytes(3, &[" ", " 409", "100", "0", " Gone", "\t"]));
    }
    for _ in 0..input.below(5) {
        block.extend(input.pick(&["\r\n", "\r\n", "\n", "\r\n\r\n"]).bytes());
        block.extend([input.bytes(2, NAMES), input.bytes(4, VALUES)].join(&b':'));
    }
    block.extend(b"\r\n\r\n");
    let block = input.damage(block);
    let subject = input.text(3, &["a", "b", ".", "c.d", "é", " "]);
    let payload = input
        .list(4, Input::byte)
        .repeat(input.pick(&[1, 32, 4096]));
    let is_subject_sound = !subject.contains('\u{fffd}')
        && (block.is_empty() || !subject.contains(char::is_whitespace));

    let (message, unreadable) = stored(&subject, &block, &payload).into_message();
    let headers = lossy_headers(&block);
    holds_its_parts(&message, &subject, &headers, &payload);

    // A message that is taken for readable, and is not, breaks the connection again and again.
    let delivered = as_the_client_reads(&block);
    assert_eq!(
        unreadable.is_none(),
        is_subject_sound && delivered.is_some(),
        "{unreadable:?}: {}",
        block.escape_ascii()
    );
    let Some(delivered) = delivered else {
        return false;
    };
    // A message has the same id whether it is delivered, read from its stream, or redriven.
    assert_eq!(headers, delivered);
    let letter = header_block(&ackgate::translate::headers(&message));
    assert!(as_the_client_reads(&letter).is_some());
    let (redriven, _) = stored(&subject, &letter, &payload).into_message();
    assert_eq!(redriven.encoded(), message.encoded());
    true
}

fn stored(subject: &str, block: &[u8], payload: &[u8]) -> Raw {
    Raw {
        subject: subject.to_owned(),
        sequence: 1,
        headers: block.to_vec().into(),
        payload: payload.to_vec().into(),
        time: Time(1),
    }
}

fn header(name: &str, value: &str) -> Header {
    Header {
        name: name.to_owned(),
        value: value.trim().to_owned(),
    }
}

/// The message gives back what went in, and prost reads the same from what a worker is sent.
fn holds_its_parts(message: &Message, subject: &str, headers: &[Header], payload: &[u8]) {
    let mut sorted = headers.to_vec();
    sorted.sort_by(|a, b| a.name.cmp(&b.name));
    assert_eq!((message.subject(), message.payload()), (subject, payload));
    assert_eq!(ackgate::translate::headers(message), sorted);
    let header_bytes: usize = sorted.iter().map(|h| h.name.len() + h.value.len()).sum();
    assert_eq!(message.size(), subject.len() + header_bytes + payload.len());
    for name in headers.iter().map(|h| h.name.to_ascii_uppercase()) {
        let first = sorted.iter().find(|h| h.name.eq_ignore_ascii_case(&name));
        assert_eq!(message.header(&name), first.map(|h| h.value.as_str()));
    }
    let delivery = Delivery {
        subject: subject.into(),
        payload: payload.to_vec().into(),
        headers: sorted,
        ..Delivery::default()
    };
    assert_eq!(prost::Message::decode(message.encoded()), Ok(delivery));
}

/// No publisher can make the gateway write an unreadable block, or slip in a header.
fn what_is_published_is_readable(input: &mut Input) {
    let publication = Publication {
        subject: "a".into(),
        id: input.text(1, VALUES),
        headers: input.list(2, |input| Header {
            name: input.text(2, NAMES),
            value: input.text(3, VALUES),
        }),
        ..Publication::default()
    };
    if let Ok(sent) = publication::prepare(publication, Time(0), 1 << 20) {
        let trimmed = sent.headers.iter().map(|h| header(&h.name, &h.value));
        let read = as_the_client_reads(&header_block(&sent.headers));
        assert_eq!(read, Some(trimmed.collect()));
    }
}

/// A model of async-nats' parser, which is private. `None` is a block that breaks its connection.
fn as_the_client_reads(block: &[u8]) -> Option<Vec<Header>> {
    let mut lines = str::from_utf8(block).ok()?.lines();
    let Some(first) = lines.next() else {
        return Some(Vec::new());
    };
    let status = first.strip_prefix("NATS/1.0")?.trim();
    let code = status
        .split_once(' ')
        .map_or(status, |(code, _)| code.trim());
    if !code.is_empty() {
        code.parse::<StatusCode>().ok()?;
    }
    let (mut fields, mut follows_field) = (Vec::<(HeaderName, String)>::new(), false);
    for line in lines {
        if follows_field && line.starts_with(char::is_whitespace) {
            fields.last_mut()?.1.push_str(line);
        } else if !line.is_empty() {
            let (name, value) = line.split_once(':')?;
            fields.push((name.parse().ok()?, value.to_owned()));
        }
        follows_field = !line.is_empty();
    }
    let headers = fields
        .iter()
        .map(|(name, value)| header(name.as_ref(), value));
    Some(headers.collect())
}
