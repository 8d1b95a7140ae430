//! Looks at single messages, putting together what the engine, the dead letters and the stream know.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;
use tonic::Status;

use super::paging::{self, Cursor, PAGE_TIME};
use crate::{
    api::grpc::{
        auth::Caller,
        call::{Call, Gateway, Miss},
    },
    config::Permission,
    engine::{Read, Wanted},
    model::{Message, Policy, Time, identity},
    nats::{Error, Source},
    proto::{
        api::{explain_request::By, *},
        store,
    },
    store::{DeadLetters, Lookup},
    subscription::{Handle, Query},
};

const MAX_EXPLAINED: usize = 100;
/// How far from the mark, to either side, and for how long the stream is searched.
const SEARCHED: u64 = 10_000;
const SEARCH_TIME: Duration = Duration::from_secs(5);
const STEP: u64 = 250;

struct Inquiry {
    handle: Handle,
    policy: Policy,
    source: Source,
    letters: DeadLetters,
}

fn dead(letter: store::DeadLetter) -> MessageStatus {
    let doom = letter.doom.unwrap_or_default();
    let detail = format!(
        "{} at {:.0}: {}",
        doom.cause().name(),
        Time(doom.time),
        doom.reason
    );
    let status = MessageStatus::of(&letter.message.unwrap_or_default());
    MessageStatus {
        attempts: letter.attempts,
        last_error: doom.reason,
        ..status
    }
    .saying("dead", detail.trim_end_matches(": "))
}

impl Inquiry {
    fn new(call: &Call, handle: Handle) -> Self {
        let (link, policy) = (&call.replica().link, handle.policy());
        let (source, letters) = (
            Source::new(link.clone(), &policy.stream),
            DeadLetters::new(link.clone(), &call.name),
        );
        Self {
            handle,
            policy,
            source,
            letters,
        }
    }

    async fn status(&self, message: Message) -> Result<MessageStatus, Miss> {
        let explain = |reply| Query::Explain { message, reply };
        let explained = self.handle.query(explain).await?;
        let (admission, status) = (explained.admission, explained.status);
        Ok(match explained.has_ended {
            true => self
                .letters
                .find(Lookup::Of(&admission))
                .await?
                .map_or(status, |(_, letter)| dead(letter)),
            false => status,
        })
    }

    /// The stream's first and last sequences.
    async fn bounds(&self) -> Result<(u64, u64), Error> {
        match self.source.readable().await {
            Ok(info) => Ok((info.state.first_seq.max(1), info.state.last_seq)),
            Err(error) if error.is(Error::STREAM_NOT_FOUND) => Ok((1, 0)),
            Err(error) => Err(error),
        }
    }

    async fn explain(&self, wanted: &Wanted) -> Result<Vec<MessageStatus>, Miss> {
        let find = |reply| Query::Find {
            wanted: wanted.clone(),
            limit: MAX_EXPLAINED,
            reply,
        };
        let matches = self.handle.query(find).await?;
        let (mut found, mark, missing) = (matches.open, matches.admitted_to, matches.otherwise);
        let lookup = match wanted {
            Wanted::Id(id) => Some(Lookup::Id(id)),
            &Wanted::Sequence(sequence) => Some(Lookup::Sequence(sequence)),
            Wanted::Key(_) => None,
        };
        let mut others = Vec::new();
        if let Some(lookup) = lookup {
            let (mut next, last) = (1, self.letters.last_place().await?);
            while next <= last && others.len() < MAX_EXPLAINED {
                let letters = (self.letters.read_on(&[lookup], next, last, MAX_EXPLAINED)).await?;
                others.extend(letters.items.into_iter().map(|(_, letter)| dead(letter)));
                next = letters.next;
            }
            // Another copy has been done since.
            others.extend((matches.is_done && !others.is_empty()).then(|| missing.clone()));
        }
        if lookup.is_none() || (found.is_empty() && others.is_empty()) {
            for message in self.search(wanted, mark).await? {
                if !found
                    .iter()
                    .any(|open| open.sequence == Some(message.position.sequence))
                {
                    others.push(self.status(message).await?);
                }
            }
        }
        others.sort_by_key(|status| status.sequence.unwrap_or(u64::MAX));
        found.extend(others);
        found.truncate(MAX_EXPLAINED);
        Ok(if found.is_empty() {
            vec![missing]
        } else {
            found
        })
    }

    /// Searches outward from the mark. An id is looked for no further than where it is first found.
    async fn search(&self, wanted: &Wanted, mark: u64) -> Result<Vec<Message>, Error> {
        let Policy {
            id,
            key,
            stream,
            subjects,
            ..
        } = &self.policy;
        let is_wanted = |message: &Message| match wanted {
            Wanted::Id(wanted) => identity::id(id.as_ref(), stream, message).as_ref() == Ok(wanted),
            Wanted::Key(wanted) => {
                identity::key(key.as_ref(), message).is_ok_and(|key| key.as_ref() == Some(wanted))
            }
            Wanted::Sequence(_) => true,
        };
        let ((first, last), deadline) = (self.bounds().await?, Instant::now() + SEARCH_TIME);
        let (mut found, mut bytes) = (Vec::new(), 0);
        if let &Wanted::Sequence(sequence) = wanted {
            if (first..=last).contains(&sequence) {
                found.extend(
                    self.source
                        .read_on(&[], sequence, sequence, 1)
                        .await?
                        .items
                        .pop()
                        .map(|(_, (message, _))| message),
                );
            }
            return Ok(found);
        }
        let middle = mark.clamp(first - 1, last.max(first - 1)) + 1;
        for distance in (0..SEARCHED).step_by(STEP as usize) {
            for from in [
                middle.saturating_sub(distance + STEP)..middle.saturating_sub(distance),
                middle + distance..middle + distance + STEP,
            ] {
                let (mut next, end) = (from.start.max(first), from.end.min(last + 1));
                while next < end && Instant::now() < deadline && bytes < 8 * paging::PAGE_BYTES {
                    let stretch = self
                        .source
                        .read_on(subjects, next, end - 1, STEP as usize)
                        .await?;
                    for (_, (message, _)) in stretch
                        .items
                        .into_iter()
                        .filter(|(_, (message, _))| is_wanted(message))
                    {
                        bytes += message.size();
                        found.push(message);
                    }
                    next = stretch.next;
                }
            }
            if found.len()
                >= if matches!(wanted, Wanted::Id(_)) {
                    1
                } else {
                    MAX_EXPLAINED
                }
            {
                break;
            }
        }
        // The newest are the ones that are asked about.
        found.sort_by_key(|message| std::cmp::Reverse(message.position));
        found.truncate(MAX_EXPLAINED);
        Ok(found)
    }

    /// The open messages from `next` on, and the sequence after them.
    async fn open(
        &self,
        next: u64,
        size: usize,
    ) -> Result<(Vec<(u64, MessageStatus, Option<Message>)>, u64), Miss> {
        let list = |reply| Query::LiveMessages {
            from: next,
            limit: size,
            reply,
        };
        let live = self.handle.query(list).await?;
        let (open, mark) = (live.messages, live.admitted_to);
        let after = open
            .last()
            .map_or(next.max(mark + 1), |(position, _)| position.sequence + 1);
        let reads: Vec<_> = open
            .into_iter()
            .map(
                async |(position, status)| match self.source.fetch(position.sequence).await {
                    Read::Found(message, _) if message.position == position => {
                        Ok((position.sequence, status, Some(message)))
                    }
                    Read::Failed(why) => Err(Miss::Failed(Status::unavailable(format!(
                        "the stream cannot be read: {why}"
                    )))),
                    _ => Ok((position.sequence, status, None)),
                },
            )
            .collect();
        Ok((
            stream::iter(reads).buffered(size).try_collect().await?,
            after,
        ))
    }

    async fn peek(
        &self,
        request: &PeekRequest,
        whole: bool,
        window: usize,
    ) -> Result<PeekResponse, Miss> {
        let mut next =
            Cursor::read(&request.page_token)?.map_or(request.from_sequence, |cursor| cursor.next);
        let (size, deadline, (_, last)) = (
            paging::size(request.page_size),
            Instant::now() + PAGE_TIME,
            self.bounds().await?,
        );
        let mut page = PeekResponse::default();
        while next <= last && page.messages.len() < size && Instant::now() < deadline {
            let (mut seen, wanted) = (Vec::new(), window.min(size - page.messages.len()));
            if request.from_sequence == 0 {
                (seen, next) = self.open(next, wanted).await?;
            }
            if seen.is_empty() {
                let stretch = self
                    .source
                    .read_on(&self.policy.subjects, next, last, wanted)
                    .await?;
                for (sequence, (message, _)) in stretch.items {
                    seen.push((sequence, self.status(message.clone()).await?, Some(message)));
                }
                next = stretch.next;
            }
            let peeked = seen.into_iter().map(|(sequence, status, message)| {
                let (payload, headers) = message
                    .filter(|_| whole)
                    .map(|message| (message.payload().to_vec().into(), message.headers()))
                    .unzip();
                (
                    sequence,
                    PeekedMessage {
                        status: Some(status),
                        payload,
                        headers: headers.unwrap_or_default(),
                        withheld: !whole,
                    },
                )
            });
            if let Some(rest) = paging::fill(&mut page.messages, size, peeked) {
                next = rest;
                break;
            }
        }
        page.next_page_token = Cursor::between(next, last).token_if_more();
        Ok(page)
    }
}

pub async fn explain(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: ExplainRequest,
) -> Result<ExplainResponse, Status> {
    let call = Call::new(&gateway, caller, &request.subscription).await?;
    let wanted = match request.by.clone() {
        Some(By::Id(id)) => Wanted::Id(id),
        Some(By::Key(_)) if call.replica().policy(&call.name)?.0.key.is_none() => {
            return Err(Status::failed_precondition(format!(
                "{} has no `key`",
                call.name
            )));
        }
        Some(By::Key(key)) => Wanted::Key(key),
        Some(By::Sequence(sequence)) => Wanted::Sequence(sequence),
        None => return Err(Status::invalid_argument("set `id`, `key` or `sequence`")),
    };
    call.owned(&request, async |handle| {
        Ok(ExplainResponse {
            messages: Inquiry::new(&call, handle).explain(&wanted).await?,
        })
    })
    .await
}

pub async fn peek(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: PeekRequest,
) -> Result<PeekResponse, Status> {
    let call = Call::new(&gateway, caller, &request.subscription).await?;
    let (whole, window) = (
        call.caller.has(Permission::Payloads),
        call.replica().link.window(),
    );
    call.owned(&request, async |handle| {
        Inquiry::new(&call, handle)
            .peek(&request, whole, window)
            .await
    })
    .await
}
