//! `PublisherService`.

use tonic::{Request, Response, Status};

use super::auth::Caller;
use crate::{
    model::{publication::prepare, subjects},
    nats::{Error, Link, PublishAck},
    proto::api::{
        PublishError, PublishErrorKind, PublishRequest, PublishResponse, PublishResult,
        publisher_service_server::PublisherService,
    },
    subscription::wall_clock,
};

const MAX_MESSAGES: usize = 1000;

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
        let caller = Caller::of(&request)?;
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
            let allowed = caller.may_publish(&message.subject);
            let well_formed = subjects::check_subject(&message.subject).is_ok();
            if well_formed && !allowed {
                let why = format!(
                    "{} is refused: this token may not publish to its subject",
                    which()
                );
                return Err(Status::permission_denied(why));
            }
            if well_formed && self.link.names.is_reserved_subject(&message.subject) {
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
