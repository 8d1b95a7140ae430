//! Messages as a stream holds them, and as the client delivers them.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::{Deserialize, Deserializer};

use crate::{
    model::{Message, Time},
    proto::{api::Header, store::Position},
};

#[derive(Deserialize)]
pub struct Raw {
    /// Bytes that are not UTF-8 arrive as U+FFFD.
    pub subject: String,
    #[serde(rename = "seq")]
    pub sequence: u64,
    #[serde(rename = "hdrs", default, deserialize_with = "base64")]
    pub headers: Bytes,
    #[serde(rename = "data", default, deserialize_with = "base64")]
    pub payload: Bytes,
    #[serde(deserialize_with = "time")]
    pub time: Time,
}

/// Reads a time in RFC 3339, as the server writes all of its times.
pub(super) fn time<'de, D: Deserializer<'de>>(reader: D) -> Result<Time, D::Error> {
    let text = String::deserialize(reader)?;
    Time::parse(&text).ok_or_else(|| serde::de::Error::custom("not a time"))
}

fn base64<'de, D: Deserializer<'de>>(reader: D) -> Result<Bytes, D::Error> {
    let text = Option::<String>::deserialize(reader)?.unwrap_or_default();
    let bytes = BASE64_STANDARD
        .decode(text)
        .map_err(serde::de::Error::custom)?;
    Ok(bytes.into())
}

impl Raw {
    pub fn position(&self) -> Position {
        Position::new(self.sequence, self.time.0)
    }

    /// What it counts for in its stream's `bytes`.
    pub fn stored_bytes(&self) -> usize {
        let headers = Some(self.headers.len()).filter(|&size| size > 0);
        30 + self.subject.len() + self.payload.len() + headers.map_or(0, |size| size + 4)
    }

    /// The message, and why async-nats would drop its connection over it, if it would.
    pub fn into_message(self) -> (Message, Option<&'static str>) {
        let unreadable = if self.subject.contains('\u{fffd}') {
            Some("its subject is not UTF-8")
        } else if !self.headers.is_empty() && self.subject.contains(char::is_whitespace) {
            Some("its subject contains white space")
        } else {
            check_headers(&self.headers).err()
        };
        let headers = lossy_headers(&self.headers);
        let headers = headers.iter().map(|h| (h.name.as_str(), h.value.as_str()));
        let message = Message::new(
            self.position(),
            &self.subject,
            headers.collect(),
            &self.payload,
        );
        (message, unreadable)
    }
}

/// Follows the rules of async-nats' parser.
fn check_headers(block: &[u8]) -> Result<(), &'static str> {
    let text = str::from_utf8(block).map_err(|_| "its headers are not UTF-8")?;
    let Some(first) = text.lines().next() else {
        return Ok(());
    };
    let status = first.strip_prefix("NATS/1.0").map(str::trim);
    let status = status.ok_or("its headers do not start with NATS/1.0")?;
    let code = status.split(' ').next().unwrap_or_default().trim();
    if !code.is_empty() && code.parse::<async_nats::StatusCode>().is_err() {
        return Err("its headers start with a malformed status");
    }
    for line in fields(text) {
        let (name, _) = line.split_once(':').ok_or("a header line has no colon")?;
        let name = name.parse::<async_nats::HeaderName>();
        name.map_err(|_| "a header's name has a space or a character outside ASCII")?;
    }
    Ok(())
}

/// The lines after the first, each joined with those that continue it.
fn fields(text: &str) -> impl Iterator<Item = String> {
    let mut lines = text.lines().skip(1).peekable();
    std::iter::from_fn(move || {
        let mut field = lines.find(|line| !line.is_empty())?.to_owned();
        while field.contains(':')
            && let Some(more) = lines.next_if(|line| line.starts_with(char::is_whitespace))
        {
            field.push_str(more);
        }
        Some(field)
    })
}

/// As much as can be made of a header block, in its own order.
pub fn lossy_headers(block: &[u8]) -> Vec<Header> {
    let header = |field: String| {
        let (name, value) = field.split_once(':').unwrap_or((&field, ""));
        Header {
            name: name.to_owned(),
            value: value.trim().to_owned(),
        }
    };
    fields(&String::from_utf8_lossy(block))
        .map(header)
        .collect()
}

pub fn header_block(headers: &[Header]) -> Bytes {
    if headers.is_empty() {
        return Bytes::new();
    }
    let lines = headers
        .iter()
        .map(|h| format!("{}: {}\r\n", h.name, h.value));
    format!("NATS/1.0\r\n{}\r\n", lines.collect::<String>()).into()
}

/// A delivery in the place of a read. The bytes of its headers may differ from the stored ones.
pub(super) fn as_stored(message: async_nats::Message, position: Position) -> Raw {
    let headers = delivered(&message, position);
    let headers = headers.headers().map(|(name, value)| Header {
        name: name.into(),
        value: value.into(),
    });
    Raw {
        subject: message.subject.to_string(),
        sequence: position.sequence,
        headers: header_block(&headers.collect::<Vec<_>>()),
        payload: message.payload,
        time: Time(position.time),
    }
}

pub(super) fn delivered(message: &async_nats::Message, position: Position) -> Message {
    let mut headers = Vec::new();
    for (name, values) in message.headers.iter().flat_map(|map| map.iter()) {
        headers.extend(values.iter().map(|value| (name.as_ref(), value.as_str())));
    }
    Message::new(position, &message.subject, headers, &message.payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_that_break_the_client_are_known() {
        for good in [
            &b""[..],
            b"NATS/1.0 409 Gone\r\n\r\n",
            b"NATS/1.0\r\nA:\r\nB: \xc3\xa9\r\n x\r\n\r\n",
        ] {
            assert_eq!(check_headers(good), Ok(()));
        }
        for bad in [
            &b"NATS/1.0\r\nA: \xe9\r\n\r\n"[..],
            b"NATS/1.0\r\nA B: c\r\n\r\n",
            b"NATS/1.0\r\nA\r\n\r\n",
            b"NATS/1.0\r\n x\r\n\r\n",
            b"NATS/1.0 abc\r\n\r\n",
            b"HTTP/1.1\r\n\r\n",
        ] {
            assert!(check_headers(bad).is_err(), "{}", bad.escape_ascii());
        }
    }

    #[test]
    fn repeated_and_folded_headers_are_kept() {
        let headers = lossy_headers(b"NATS/1.0\r\nB: 1\r\nA:\r\nB: 2\r\n 3\r\n\r\n");
        assert_eq!(
            header_block(&headers),
            "NATS/1.0\r\nB: 1\r\nA: \r\nB: 2 3\r\n\r\n"
        );
    }
}
