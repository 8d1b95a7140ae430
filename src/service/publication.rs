//! What may be published through the gateway. No publisher can send NATS an instruction in a
//! header, or a header that breaks the message's header block.

use crate::{
    model::{
        ID_HEADER, NOT_BEFORE_HEADER, Time, subjects,
        text::{MAX_TEXT, cut, printable},
        time::duration_from_proto,
    },
    nats::Outbound,
    proto::api::{Header, Publication},
};

/// JetStream's limit.
const MAX_HEADER_BYTES: usize = 65_535;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PublicationError {
    #[error("its subject is malformed: {0}")]
    Subject(subjects::BadSubject),
    #[error("its header \"{}\" {why}", cut(&printable(name), 100))]
    Header { name: String, why: HeaderError },
    #[error("its id must be at most 1 KiB, with no control character and no space at either end")]
    Id,
    #[error("its headers take {bytes} bytes, and JetStream allows {MAX_HEADER_BYTES}")]
    LargeHeaders { bytes: usize },
    #[error("it takes {bytes} bytes with its headers, and the server's max_payload is {most}")]
    Large { bytes: usize, most: usize },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    #[error("must have a name in ASCII, with no space or colon")]
    Name,
    #[error("has a line break in its value")]
    LineBreak,
    #[error("is set by giving the message an id")]
    IsId,
    #[error("is an instruction to the server, and those are not passed on")]
    Instruction,
    #[error("contains the text Nats-Msg-Id, which makes some servers overlook the id")]
    HidesId,
    #[error("must be an RFC 3339 time, and cannot be combined with a delay")]
    NotBefore,
}

/// Turns a publication into what is sent to NATS: its id and its delay become headers.
pub fn prepare(
    message: Publication,
    now: Time,
    max_payload: usize,
) -> Result<Outbound, PublicationError> {
    let Publication {
        subject,
        payload,
        id,
        mut headers,
        delay,
    } = message;
    subjects::check_subject(&subject).map_err(PublicationError::Subject)?;
    for header in &headers {
        if let Err(why) = check_header(header, delay.is_some(), !id.is_empty()) {
            let name = header.name.clone();
            return Err(PublicationError::Header { name, why });
        }
    }
    if id.len() > MAX_TEXT || id.contains(char::is_control) || id.trim() != id {
        return Err(PublicationError::Id);
    }
    let mut add = |name: &str, value| {
        let name = name.to_owned();
        headers.push(Header { name, value });
    };
    if !id.is_empty() {
        add(ID_HEADER, id);
    }
    let delay = delay.map(duration_from_proto).unwrap_or_default();
    if !delay.is_zero() {
        add(NOT_BEFORE_HEADER, (now + delay).to_string());
    }
    let bytes = block_bytes(&headers);
    if bytes > MAX_HEADER_BYTES {
        return Err(PublicationError::LargeHeaders { bytes });
    }
    let (bytes, most) = (bytes + payload.len(), max_payload);
    if bytes > most {
        return Err(PublicationError::Large { bytes, most });
    }
    Ok(Outbound {
        subject,
        headers,
        payload,
    })
}

/// What the headers take on the wire.
fn block_bytes(headers: &[Header]) -> usize {
    let line = |header: &Header| header.name.len() + header.value.len() + ": \r\n".len();
    match headers.iter().map(line).sum::<usize>() {
        0 => 0,
        lines => lines + "NATS/1.0\r\n\r\n".len(),
    }
}

fn check_header(header: &Header, has_delay: bool, has_id: bool) -> Result<(), HeaderError> {
    let Header { name, value } = header;
    let may_be_in_name = |byte: u8| byte.is_ascii_graphic() && byte != b':';
    if name.is_empty() || !name.bytes().all(may_be_in_name) {
        return Err(HeaderError::Name);
    }
    if value.contains(['\r', '\n']) {
        return Err(HeaderError::LineBreak);
    }
    if name.eq_ignore_ascii_case(ID_HEADER) {
        return Err(HeaderError::IsId);
    }
    if name
        .get(..5)
        .is_some_and(|start| start.eq_ignore_ascii_case("Nats-"))
    {
        return Err(HeaderError::Instruction);
    }
    if has_id && (name.contains(ID_HEADER) || value.contains(ID_HEADER)) {
        return Err(HeaderError::HidesId);
    }
    if name.eq_ignore_ascii_case(NOT_BEFORE_HEADER) && (has_delay || Time::parse(value).is_none()) {
        return Err(HeaderError::NotBefore);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::time::duration_to_proto;

    fn publication() -> Publication {
        Publication {
            subject: "orders.1".into(),
            id: "a".into(),
            ..Publication::default()
        }
    }

    #[test]
    fn the_id_and_the_delay_become_headers() {
        let delay = Some(duration_to_proto(Duration::from_secs(60)));
        let sent = prepare(
            Publication {
                delay,
                ..publication()
            },
            Time(0),
            1000,
        )
        .unwrap();
        let [id, due] = &sent.headers[..] else {
            panic!("{:?}", sent.headers)
        };
        assert_eq!((&*id.name, &*id.value), (ID_HEADER, "a"));
        assert_eq!(due.name, NOT_BEFORE_HEADER);
        assert_eq!(Time::parse(&due.value), Some(Time(60_000_000_000)));
    }

    #[test]
    fn a_header_that_nats_would_act_on_is_refused() {
        for (name, value, why) in [
            ("a b", "", HeaderError::Name),
            ("a", "1\r\nb: 2", HeaderError::LineBreak),
            ("nats-msg-id", "b", HeaderError::IsId),
            ("NATS-Rollup", "all", HeaderError::Instruction),
            ("a", "see Nats-Msg-Id", HeaderError::HidesId),
            (NOT_BEFORE_HEADER, "soon", HeaderError::NotBefore),
        ] {
            let (name, value) = (name.to_owned(), value.to_owned());
            let headers = vec![Header {
                name: name.clone(),
                value,
            }];
            let prepared = prepare(
                Publication {
                    headers,
                    ..publication()
                },
                Time(0),
                1000,
            );
            assert_eq!(prepared.err(), Some(PublicationError::Header { name, why }));
        }
    }

    #[test]
    fn headers_count_towards_max_payload() {
        let bytes = "NATS/1.0\r\nNats-Msg-Id: a\r\n\r\n".len();
        assert!(prepare(publication(), Time(0), bytes).is_ok());
        let most = bytes - 1;
        let error = prepare(publication(), Time(0), most).err();
        assert_eq!(error, Some(PublicationError::Large { bytes, most }));
    }
}
