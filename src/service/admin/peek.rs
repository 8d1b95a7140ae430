//! Shows messages without consuming them: the open ones and then the backlog, or the stream from a
//! sequence on. Payloads and headers go only to a caller who has the permission `payloads`.

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::inquiry::Inquiry;
use crate::{
    config::Permission,
    engine::{ParkedBody, Read},
    model::Message,
    proto::api::{MessageStatus, PeekRequest, PeekResponse, PeekedMessage},
    service::{
        caller::Caller,
        error::{Error, Unavailable},
        paging::{self, Cursor, PAGE_TIME},
        peers::Miss,
        router::{Call, Router},
    },
    subscription::Query,
    translate,
};

struct Seen {
    sequence: u64,
    status: MessageStatus,
    /// `None` for an open message that the stream no longer has.
    message: Option<Message>,
}

pub async fn peek(
    router: Router,
    caller: Caller,
    request: PeekRequest,
) -> Result<PeekResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    call.ask_owner(&request, async |handle| {
        page(&call, &Inquiry::new(&call, handle), &request).await
    })
    .await
}

async fn page(call: &Call, inquiry: &Inquiry, request: &PeekRequest) -> Result<PeekResponse, Miss> {
    let cursor = Cursor::read(&request.page_token).map_err(Error::from)?;
    let mut next = cursor.map_or(request.from_sequence, |cursor| cursor.next);
    let (size, deadline) = (paging::size(request.page_size), Instant::now() + PAGE_TIME);
    let (_, last) = inquiry.bounds().await?;
    let withheld = !call.caller.has(Permission::Payloads);
    let window = call.replica().link.window();
    let mut page = PeekResponse::default();
    while next <= last && page.messages.len() < size && Instant::now() < deadline {
        let limit = window.min(size - page.messages.len());
        let mut seen = Vec::new();
        if request.from_sequence == 0 {
            (seen, next) = read_open(inquiry, next, limit).await?;
        }
        if seen.is_empty() {
            (seen, next) = read_stream(inquiry, next, last, limit).await?;
        }
        let shown = seen
            .into_iter()
            .map(|seen| (seen.sequence, seen.shown(withheld)));
        if let Some(rest) = paging::fill(&mut page.messages, size, shown) {
            next = rest;
            break;
        }
    }
    page.next_page_token = Cursor::between(next, last).token_if_more();
    Ok(page)
}

/// The open messages from a sequence on, and the sequence to go on from.
async fn read_open(inquiry: &Inquiry, from: u64, limit: usize) -> Result<(Vec<Seen>, u64), Miss> {
    let query = |reply| Query::LiveMessages { from, limit, reply };
    let open = inquiry.handle.query(query).await?;
    let next = match open.messages.last() {
        Some((body, _)) => body.position.sequence + 1,
        None => from.max(open.admitted_to + 1),
    };
    let reads: Vec<_> = (open.messages.into_iter())
        .map(|(body, status)| with_body(inquiry, body, status))
        .collect();
    let seen = stream::iter(reads).buffered(limit).try_collect().await?;
    Ok((seen, next))
}

async fn with_body(
    inquiry: &Inquiry,
    body: ParkedBody,
    status: MessageStatus,
) -> Result<Seen, Error> {
    let (position, sequence) = (body.position, body.position.sequence);
    if body.copy > 0 {
        let message = inquiry.copies.message(body).await?;
        return Ok(Seen {
            sequence,
            status,
            message,
        });
    }
    inquiry.source.check_browsable().await?;
    let message = match inquiry.source.fetch(sequence).await {
        Read::Found(message, _) if message.position == position => Some(message),
        Read::Failed(why) => return Err(Unavailable::Stream { why }.into()),
        _ => None,
    };
    Ok(Seen {
        sequence,
        status,
        message,
    })
}

/// The stream's messages on the subscription's subjects, and the sequence to go on from.
async fn read_stream(
    inquiry: &Inquiry,
    from: u64,
    last: u64,
    limit: usize,
) -> Result<(Vec<Seen>, u64), Miss> {
    let subjects = &inquiry.policy.subjects;
    let stretch = inquiry.source.read_on(subjects, from, last, limit).await?;
    let mut seen = Vec::new();
    for (sequence, (message, _)) in stretch.items {
        let status = inquiry.status(message.clone()).await?;
        seen.push(Seen {
            sequence,
            status,
            message: Some(message),
        });
    }
    Ok((seen, stretch.next))
}

impl Seen {
    fn shown(self, withheld: bool) -> PeekedMessage {
        let message = self.message.filter(|_| !withheld);
        PeekedMessage {
            status: Some(self.status),
            payload: (message.as_ref()).map(|message| message.payload().to_vec().into()),
            headers: message.as_ref().map(translate::headers).unwrap_or_default(),
            withheld,
        }
    }
}
