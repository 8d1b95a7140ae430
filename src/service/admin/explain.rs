//! Finds the messages that have an id, a key or a sequence, and says where each one is.
//!
//! It looks among the open messages, then among the dead letters, and last in the stream. The
//! search of the stream is bounded in distance, time and memory.

use std::{cmp::Reverse, ops::Range, time::Duration};

use tokio::time::Instant;

use super::inquiry::{Inquiry, dead};
use crate::{
    model::{Message, Policy, identity},
    nats,
    proto::{
        api::{ExplainRequest, ExplainResponse, MessageStatus, explain_request::By},
        store::Position,
    },
    service::{
        caller::Caller,
        error::{Error, Invalid, Refused},
        paging::PAGE_BYTES,
        peers::Miss,
        router::Router,
    },
    store::{DeadLetters, Lookup},
    subscription::Query,
    translate::Wanted,
};

const MAX_EXPLAINED: usize = 100;
/// How far from the high-water mark, to either side, the stream is searched.
const SEARCHED: u64 = 10_000;
const SEARCH_TIME: Duration = Duration::from_secs(5);
const SEARCH_BYTES: usize = 8 * PAGE_BYTES;
/// The search widens by this many sequences at a time.
const STEP: u64 = 250;

pub async fn explain(
    router: Router,
    caller: Caller,
    request: ExplainRequest,
) -> Result<ExplainResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let wanted = match request.by.clone() {
        Some(By::Id(id)) => Wanted::Id(id),
        Some(By::Key(_)) if call.replica().policy(&call.name)?.0.key.is_none() => {
            let subscription = call.name;
            return Err(Refused::NoKey { subscription }.into());
        }
        Some(By::Key(key)) => Wanted::Key(key),
        Some(By::Sequence(sequence)) => Wanted::Sequence(sequence),
        None => return Err(Invalid::NothingChosen("`id`, `key` or `sequence`").into()),
    };
    call.ask_owner(&request, async |handle| {
        let messages = find(&Inquiry::new(&call, handle), &wanted).await?;
        Ok(ExplainResponse { messages })
    })
    .await
}

/// The open messages come first, and then the others in the order of the stream.
async fn find(inquiry: &Inquiry, wanted: &Wanted) -> Result<Vec<MessageStatus>, Miss> {
    let (mut found, mut from) = (Vec::new(), Position::default());
    let matches = loop {
        let (wanted, limit) = (wanted.clone(), MAX_EXPLAINED - found.len());
        let mut matches = inquiry
            .handle
            .query(|reply| Query::Find {
                from,
                wanted,
                limit,
                reply,
            })
            .await?;
        found.append(&mut matches.open.items);
        match matches.open.next.filter(|_| found.len() < MAX_EXPLAINED) {
            Some(next) => from = next,
            None => break matches,
        }
    };
    let mut others = match wanted {
        Wanted::Id(id) => dead_letters(&inquiry.letters, Lookup::Id(id)).await?,
        &Wanted::Sequence(at) => dead_letters(&inquiry.letters, Lookup::Sequence(at)).await?,
        // Dead letters cannot be looked up by key.
        Wanted::Key(_) => Vec::new(),
    };
    if matches.is_done && !others.is_empty() {
        // Another copy has been done since.
        others.push(matches.otherwise.clone());
    }
    if matches!(wanted, Wanted::Key(_)) || (found.is_empty() && others.is_empty()) {
        for message in search(inquiry, wanted, matches.admitted_to).await? {
            let sequence = Some(message.position.sequence);
            if !found.iter().any(|open| open.sequence == sequence) {
                others.push(inquiry.status(message).await?);
            }
        }
    }
    others.sort_by_key(|status| status.sequence.unwrap_or(u64::MAX));
    found.extend(others);
    found.truncate(MAX_EXPLAINED);
    if found.is_empty() {
        found.push(matches.otherwise);
    }
    Ok(found)
}

async fn dead_letters(
    letters: &DeadLetters,
    lookup: Lookup<'_>,
) -> Result<Vec<MessageStatus>, nats::Error> {
    let (mut found, mut next, last) = (Vec::new(), 1, letters.last_place().await?);
    while next <= last && found.len() < MAX_EXPLAINED {
        let stretch = letters
            .read_on(&[lookup], next, last, MAX_EXPLAINED)
            .await?;
        found.extend(stretch.items.into_iter().map(|(_, letter)| dead(letter)));
        next = stretch.next;
    }
    Ok(found)
}

/// Searches the stream outward from the high-water mark, and returns the newest that it finds. An
/// id is looked for no further than where it is first found.
async fn search(
    inquiry: &Inquiry,
    wanted: &Wanted,
    admitted_to: u64,
) -> Result<Vec<Message>, nats::Error> {
    let Inquiry { source, policy, .. } = inquiry;
    let (first, last) = inquiry.bounds().await?;
    let enough = match *wanted {
        Wanted::Id(_) => 1,
        Wanted::Key(_) => MAX_EXPLAINED,
        Wanted::Sequence(at) if (first..=last).contains(&at) => {
            let read = source.read_on(&[], at, at, 1).await?.items.pop();
            return Ok(Vec::from_iter(read.map(|(_, (message, _))| message)));
        }
        Wanted::Sequence(_) => return Ok(Vec::new()),
    };
    let (mut found, mut bytes, deadline) = (Vec::new(), 0, Instant::now() + SEARCH_TIME);
    let middle = admitted_to.clamp(first - 1, last.max(first - 1)) + 1;
    for ranges in outward(middle) {
        for range in ranges {
            let (mut next, end) = (range.start.max(first), range.end.min(last + 1));
            while next < end && Instant::now() < deadline && bytes < SEARCH_BYTES {
                let read = source.read_on(&policy.subjects, next, end - 1, STEP as usize);
                let stretch = read.await?;
                let messages = stretch.items.into_iter().map(|(_, (message, _))| message);
                for message in messages.filter(|message| is_wanted(policy, wanted, message)) {
                    bytes += message.size();
                    found.push(message);
                }
                next = stretch.next;
            }
        }
        if found.len() >= enough {
            break;
        }
    }
    found.sort_by_key(|message| Reverse(message.position));
    found.truncate(MAX_EXPLAINED);
    Ok(found)
}

/// Pairs of ranges, one below `middle` and one above, each pair a step further out.
fn outward(middle: u64) -> impl Iterator<Item = [Range<u64>; 2]> {
    (0..SEARCHED).step_by(STEP as usize).map(move |distance| {
        let below = middle.saturating_sub(distance + STEP)..middle.saturating_sub(distance);
        [below, middle + distance..middle + distance + STEP]
    })
}

fn is_wanted(policy: &Policy, wanted: &Wanted, message: &Message) -> bool {
    match wanted {
        Wanted::Id(id) => {
            identity::id(policy.id.as_ref(), &policy.stream, message).as_ref() == Ok(id)
        }
        Wanted::Key(key) => {
            identity::key(policy.key.as_ref(), message).is_ok_and(|own| own.as_ref() == Some(key))
        }
        &Wanted::Sequence(sequence) => message.position.sequence == sequence,
    }
}
