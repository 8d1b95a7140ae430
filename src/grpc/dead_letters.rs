//! The admin calls that read dead letters. Any replica answers them from the store.

use prost::Message;
use tonic::Status;

use crate::{
    jetstream::{DeadLetters, Error, Lookup, lossy_headers},
    policy::Time,
    proto::{
        api::{
            self, GetDeadLetterResponse, ListDeadLettersRequest, ListDeadLettersResponse,
            get_dead_letter_request::By,
        },
        store,
    },
};

/// A page ends early here, to stay within what any client accepts.
const PAGE_BYTES: usize = 2 << 20;

fn failed(error: Error) -> Status {
    match error {
        Error::Other(why) => Status::data_loss(why),
        error => Status::unavailable(error.to_string()),
    }
}

pub(super) async fn list(
    store: &DeadLetters,
    request: &ListDeadLettersRequest,
) -> Result<ListDeadLettersResponse, Status> {
    let mut from = match request.page_token.as_str() {
        "" => 1,
        token => token
            .parse()
            .map_err(|_| Status::invalid_argument("`page_token` is not one that a listing gave"))?,
    };
    let size = match request.page_size {
        0 => 100,
        size => size.min(1000) as usize,
    };
    let (mut page, mut bytes) = (ListDeadLettersResponse::default(), 0);
    while let Some((place, letter)) = store.next(from).await.map_err(failed)? {
        if page.dead_letters.len() == size || bytes > PAGE_BYTES {
            page.next_page_token = place.to_string();
            break;
        }
        let letter = summary(letter);
        bytes += letter.encoded_len();
        page.dead_letters.push(letter);
        from = place + 1;
    }
    Ok(page)
}

pub(super) async fn get(
    store: &DeadLetters,
    by: Option<&By>,
    whole: bool,
) -> Result<GetDeadLetterResponse, Status> {
    let (lookup, what) = match by {
        Some(By::Id(id)) => (Lookup::Id(id), "id"),
        Some(&By::Sequence(sequence)) => (Lookup::Sequence(sequence), "sequence"),
        None => return Err(Status::invalid_argument("set `id` or `sequence`")),
    };
    let letter = store.find(lookup).await.map_err(failed)?;
    let letter =
        letter.ok_or_else(|| Status::not_found(format!("no dead letter has that {what}")))?;
    let content = match whole {
        true => store.content(&letter).await.map_err(failed)?,
        false => store::Content::default(),
    };
    let mut letter = summary(letter);
    if !content.subject.is_empty() {
        letter.subject = content.subject;
    }
    Ok(GetDeadLetterResponse {
        dead_letter: Some(letter),
        payload: content.payload,
        headers: lossy_headers(&content.headers),
        raw_headers: content.headers,
        withheld: !whole,
    })
}

fn summary(letter: store::DeadLetter) -> api::DeadLetter {
    let (message, doom) = (
        letter.message.unwrap_or_default(),
        letter.doom.unwrap_or_default(),
    );
    let position = message.position.unwrap_or_default();
    let failure = |failure: store::Failure| api::Failure {
        failed_at: Some(Time(failure.time).to_proto()),
        kind: failure.kind().name(),
        attempt: failure.attempt,
        reason: failure.reason,
        worker_name: failure.worker_name,
        handler_version: failure.handler_version,
    };
    api::DeadLetter {
        id: message.id,
        stream: letter.stream,
        sequence: position.sequence,
        subject: message.subject,
        key: message.key.unwrap_or_default(),
        version: message.version,
        published_at: Some(Time(position.time).to_proto()),
        cause: doom.cause().name(),
        dead_at: Some(Time(doom.time).to_proto()),
        reason: doom.reason,
        attempts: letter.attempts,
        failures: letter.failures.into_iter().map(failure).collect(),
    }
}
