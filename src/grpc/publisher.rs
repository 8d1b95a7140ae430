//! `PublisherService`.

use tonic::{Request, Response, Status};

use crate::{
    jetstream::{Error, Link, Outbound, PublishAck},
    policy::{
        ID_HEADER, NOT_BEFORE_HEADER, Time, subjects,
        text::{MAX_TEXT, cut, printable},
        time::duration_from_proto,
    },
    proto::api::{
        Header, Publication, PublishError, PublishErrorKind, PublishRequest, PublishResponse,
        PublishResult, publisher_service_server::PublisherService,
    },
    subscription::wall_clock,
};

const MAX_MESSAGES: usize = 1000;
/// JetStream's limit.
const MAX_HEADER_BYTES: usize = 65_535;

pub(super) struct Publisher {
    link: Link,
}

impl Publisher {
    pub fn new(link: Link) -> Self {
        Self { link }
    }
}

#[tonic::async_trait]
impl PublisherService for Publisher {
    async fn publish(
        &self,
        request: Request<PublishRequest>,
    ) -> Result<Response<PublishResponse>, Status> {
        let messages = request.into_inner().messages;
        if messages.len() > MAX_MESSAGES {
            return Err(Status::invalid_argument(format!(
                "a call holds at most {MAX_MESSAGES} messages"
            )));
        }
        let (now, alone) = (wall_clock(), messages.len() == 1);
        let mut outbound = Vec::with_capacity(messages.len());
        for (n, message) in messages.into_iter().enumerate() {
            let which = || {
                if alone {
                    "the message".to_owned()
                } else {
                    format!("message {}", n + 1)
                }
            };
            if self.link.names.is_reserved_subject(&message.subject) {
                let why = format!(
                    "{} is refused: its subject belongs to NATS or to Ackgate",
                    which()
                );
                return Err(Status::permission_denied(why));
            }
            let prepared = prepare(message, now, self.link.max_payload());
            outbound.push(prepared.map_err(|why| {
                Status::invalid_argument(format!("{} is refused: {why}", which()))
            })?);
        }
        let results = self.link.publish_all(outbound).await;
        let unavailable =
            |error: Error| Status::unavailable(self.link.outage().unwrap_or(error.to_string()));
        let results = results
            .map_err(unavailable)?
            .into_iter()
            .map(result)
            .collect();
        Ok(Response::new(PublishResponse { results }))
    }
}

fn prepare(message: Publication, now: Time, max_payload: usize) -> Result<Outbound, String> {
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

fn result(stored: Result<PublishAck, Error>) -> PublishResult {
    let (kind, reason) = match stored {
        // Some clusters answer so for the id of a message that they refused.
        Ok(PublishAck { sequence: 0, .. }) => (
            PublishErrorKind::Refused,
            "the stream refused an earlier message with this id, and now takes it for a duplicate"
                .into(),
        ),
        Ok(PublishAck {
            stream,
            sequence,
            duplicate,
        }) => {
            return PublishResult {
                stream,
                sequence,
                duplicate,
                error: None,
            };
        }
        Err(Error::NoResponders) => (
            PublishErrorKind::NoStream,
            "no stream takes this subject, or its stream has no leader".into(),
        ),
        Err(error) if error.is(Error::ID_IN_FLIGHT) => {
            (PublishErrorKind::Unconfirmed, error.to_string())
        }
        Err(error @ Error::Api { .. }) => (PublishErrorKind::Refused, error.to_string()),
        Err(error) => (PublishErrorKind::Unconfirmed, error.to_string()),
    };
    PublishResult {
        error: Some(PublishError {
            kind: kind.into(),
            reason,
        }),
        ..PublishResult::default()
    }
}
