//! What may be published through the gateway.

use bytes::Bytes;

use super::{
    ID_HEADER, NOT_BEFORE_HEADER, Time, subjects,
    text::{MAX_TEXT, cut, printable},
    time::duration_from_proto,
};
use crate::proto::api::{Header, Publication};

/// JetStream's limit.
const MAX_HEADER_BYTES: usize = 65_535;

pub struct Outbound {
    pub subject: String,
    pub headers: Vec<Header>,
    pub payload: Bytes,
}

/// Turns a publication into what is sent, or says what is wrong with it.
pub fn prepare(message: Publication, now: Time, max_payload: usize) -> Result<Outbound, String> {
    let Publication {
        subject,
        payload,
        id,
        mut headers,
        delay,
    } = message;
    subjects::check_subject(&subject).map_err(|why| format!("its subject is malformed: {why}"))?;
    for header in &headers {
        let name = || cut(&printable(&header.name), 100);
        check_header(header, delay.is_some(), !id.is_empty())
            .map_err(|why| format!("its header \"{}\" {why}", name()))?;
    }
    let mut add = |name: &str, value| {
        headers.push(Header {
            name: name.to_owned(),
            value,
        })
    };
    if id.len() > MAX_TEXT || id.contains(char::is_control) || id.trim() != id {
        return Err(
            "its id must be at most 1 KiB, with no control character and no space at either end"
                .into(),
        );
    }
    if !id.is_empty() {
        add(ID_HEADER, id);
    }
    if let Some(delay) = delay
        .map(duration_from_proto)
        .filter(|delay| !delay.is_zero())
    {
        add(NOT_BEFORE_HEADER, (now + delay).to_string());
    }
    let lines: usize = headers
        .iter()
        .map(|h| h.name.len() + h.value.len() + ": \r\n".len())
        .sum();
    let header_bytes = if lines == 0 {
        0
    } else {
        lines + "NATS/1.0\r\n\r\n".len()
    };
    if header_bytes > MAX_HEADER_BYTES {
        return Err(format!(
            "its headers take {header_bytes} bytes, and JetStream allows {MAX_HEADER_BYTES}"
        ));
    }
    match header_bytes + payload.len() {
        size if size > max_payload => Err(format!(
            "it takes {size} bytes with its headers, and the server's max_payload is {max_payload}"
        )),
        _ => Ok(Outbound {
            subject,
            headers,
            payload,
        }),
    }
}

fn check_header(header: &Header, has_delay: bool, has_id: bool) -> Result<(), &'static str> {
    let Header { name, value } = header;
    if name.is_empty()
        || !name
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && byte != b':')
    {
        return Err("must have a name in ASCII, with no space or colon");
    }
    if value.contains(['\r', '\n']) {
        return Err("has a line break in its value");
    }
    if name.eq_ignore_ascii_case(ID_HEADER) {
        return Err("is set by giving the message an id");
    }
    if name
        .get(..5)
        .is_some_and(|start| start.eq_ignore_ascii_case("Nats-"))
    {
        return Err("is an instruction to the server, and those are not passed on");
    }
    if has_id && (name.contains(ID_HEADER) || value.contains(ID_HEADER)) {
        return Err("contains the text Nats-Msg-Id, which makes some servers overlook the id");
    }
    if name.eq_ignore_ascii_case(NOT_BEFORE_HEADER) && (has_delay || Time::parse(value).is_none()) {
        return Err("must be an RFC 3339 time, and cannot be combined with a delay");
    }
    Ok(())
}
