//! The calls about dead letters. Any replica answers them from the store.

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::audit::Audit;
use crate::{
    cluster::Route,
    config::Permission,
    model::{RepairId, Time, text::count},
    nats::lossy_headers,
    proto::{
        api::{self, get_dead_letter_request::By, *},
        store,
    },
    service::{
        caller::Caller,
        error::{Error, Invalid, NotFound},
        filter::Choice,
        groups::Groups,
        paging::{self, Cursor, PAGE_TIME},
        router::{Call, Router},
    },
    store::{DeadLetters, Lookup},
    subscription::Command,
};

const BATCH: usize = 256;
/// The most that one call discards. Each call has an entry of its own in the audit log.
const MAX_DISCARDED: usize = 5000;

/// One page's walk through the letters that a filter takes. Those stored since the first page are
/// left out, so a walk comes to an end.
struct Walk {
    call: Call,
    store: DeadLetters,
    choice: Choice,
    cursor: Cursor,
    deadline: Instant,
}

impl Walk {
    async fn new(
        call: Call,
        filter: Option<&DeadLetterFilter>,
        token: &str,
    ) -> Result<Self, Error> {
        let choice = Choice::of_letters(filter)?;
        let store = DeadLetters::new(call.link(), &call.name);
        let cursor = match Cursor::read(token)? {
            Some(cursor) => cursor,
            None => Cursor::between(1, store.last_place().await?),
        };
        Ok(Self {
            call,
            store,
            choice,
            cursor,
            deadline: Instant::now() + PAGE_TIME,
        })
    }

    /// `None` at the end of the store, or of the page's time.
    async fn next(&mut self, limit: usize) -> Result<Option<Vec<(u64, store::DeadLetter)>>, Error> {
        let Cursor { next, last, .. } = self.cursor;
        if next > last || Instant::now() > self.deadline {
            return Ok(None);
        }
        let mut stretch = self
            .store
            .read_on(&self.choice.filter.lookups(), next, last, limit)
            .await?;
        stretch
            .items
            .retain(|(_, letter)| self.choice.filter.takes_letter(letter));
        self.cursor.next = stretch.next;
        Ok(Some(stretch.items))
    }

    /// Returns whether the page is full, and then goes back to the first letter that did not fit.
    fn fill<M: prost::Message>(
        &mut self,
        page: &mut Vec<M>,
        size: usize,
        items: impl IntoIterator<Item = (u64, M)>,
    ) -> bool {
        paging::fill(page, size, items)
            .map(|place| self.cursor.next = place)
            .is_some()
    }
}

pub async fn list(
    router: Router,
    caller: Caller,
    request: ListDeadLettersRequest,
) -> Result<ListDeadLettersResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let mut walk = Walk::new(call, request.filter.as_ref(), &request.page_token).await?;
    let (mut dead_letters, size) = (Vec::new(), paging::size(request.page_size));
    while let Some(letters) = walk.next((size + 1).clamp(32, BATCH)).await? {
        let letters = letters
            .into_iter()
            .map(|(place, letter)| (place, summary(&request.subscription, letter)));
        if walk.fill(&mut dead_letters, size, letters) {
            break;
        }
    }
    Ok(ListDeadLettersResponse {
        dead_letters,
        next_page_token: walk.cursor.token_if_more(),
    })
}

pub async fn group(
    router: Router,
    caller: Caller,
    request: GroupDeadLettersRequest,
) -> Result<GroupDeadLettersResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let mut walk = Walk::new(call, request.filter.as_ref(), &request.page_token).await?;
    let mut groups = Groups::default();
    while let Some(letters) = walk.next(BATCH).await? {
        for death in letters.into_iter().filter_map(|(_, letter)| letter.doom) {
            groups.count(death.cause(), death.reason, Time(death.time));
        }
    }
    Ok(GroupDeadLettersResponse {
        groups: groups.largest_first(),
        next_page_token: walk.cursor.token_if_more(),
    })
}

pub async fn get(
    router: Router,
    caller: Caller,
    request: GetDeadLetterRequest,
) -> Result<GetDeadLetterResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let (lookup, by) = match &request.by {
        Some(By::Id(id)) => (Lookup::Id(id), "id"),
        &Some(By::Sequence(sequence)) => (Lookup::Sequence(sequence), "sequence"),
        None => return Err(Invalid::NothingChosen("`id` or `sequence`").into()),
    };
    let store = DeadLetters::new(call.link(), &call.name);
    let (_, letter) = store
        .find(lookup)
        .await?
        .ok_or(NotFound::DeadLetter { by })?;
    whole(&call, &store, letter).await
}

pub async fn export(
    router: Router,
    caller: Caller,
    request: ExportDeadLettersRequest,
) -> Result<ExportDeadLettersResponse, Error> {
    caller.check_permission(Permission::Payloads)?;
    let call = router.call(caller, &request.subscription).await?;
    let mut walk = Walk::new(call, request.filter.as_ref(), &request.page_token).await?;
    let (mut dead_letters, size) = (Vec::new(), paging::size(request.page_size));
    'page: while let Some(letters) = walk.next((size + 1).clamp(32, BATCH)).await? {
        for (place, letter) in letters {
            let letter = whole(&walk.call, &walk.store, letter).await?;
            if walk.fill(&mut dead_letters, size, [(place, letter)]) {
                break 'page;
            }
        }
    }
    Ok(ExportDeadLettersResponse {
        dead_letters,
        next_page_token: walk.cursor.token_if_more(),
    })
}

pub async fn discard(
    router: Router,
    caller: Caller,
    request: DiscardDeadLettersRequest,
) -> Result<DiscardDeadLettersResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let mut walk = Walk::new(call, request.filter.as_ref(), &request.page_token).await?;
    walk.choice.check_not_empty()?;
    let audit = Audit::of(&walk.call, "discard", &walk.choice.words, &request.note)?;
    let mut answer = DiscardDeadLettersResponse::default();
    if request.dry_run && request.page_token.is_empty() {
        answer.start_page_token = walk.cursor.token();
    }
    let (mut chosen, mut bytes) = (Vec::new(), 0);
    while bytes < 8 * paging::PAGE_BYTES
        && chosen.len() < MAX_DISCARDED
        && let Some(letters) = walk.next(BATCH).await?
    {
        bytes += letters
            .iter()
            .map(|(_, letter)| prost::Message::encoded_len(letter))
            .sum::<usize>();
        chosen.extend(letters);
    }
    answer.discarded = chosen.len() as u64;
    if !request.dry_run && !chosen.is_empty() {
        walk.call.replica().refresh().await;
        let (policy, _) = walk.call.replica().policy(&walk.call.name)?;
        let removals: Vec<_> = chosen
            .iter()
            .map(|(place, letter)| walk.store.remove(*place, letter, policy.dead_letter))
            .collect();
        let removed = stream::iter(removals)
            .buffer_unordered(16)
            .map_err(Error::from);
        let removed = removed.try_fold(0, async |count, gone| Ok(count + u64::from(gone)));
        answer.discarded = audit
            .around(removed, |&n| {
                format!("discarded {}", count(n, "dead letter"))
            })
            .await?;
        walk.store.note_removals().await;
        if let Route::Local(handle) = walk.call.replica().route(&walk.call.name) {
            // An owner elsewhere finds out in its regular round of the holds.
            let _ = handle.command(Command::CheckHolds).await;
        }
    }
    answer.next_page_token = walk.cursor.token_if_more();
    Ok(answer)
}

/// A letter with its payload and headers, if the caller may see them.
async fn whole(
    call: &Call,
    store: &DeadLetters,
    letter: store::DeadLetter,
) -> Result<GetDeadLetterResponse, Error> {
    let withheld = !call.caller.has(Permission::Payloads);
    let content = if withheld {
        store::Content::default()
    } else {
        store.content(&letter).await?
    };
    let mut letter = summary(&call.name, letter);
    if !content.subject.is_empty() {
        letter.subject = content.subject;
    }
    Ok(GetDeadLetterResponse {
        dead_letter: Some(letter),
        payload: content.payload,
        headers: lossy_headers(&content.headers),
        raw_headers: content.headers,
        withheld,
    })
}

fn summary(subscription: &str, letter: store::DeadLetter) -> api::DeadLetter {
    let repair_result = if letter.repair == 0 {
        String::new()
    } else {
        letter.repair_result().name()
    };
    let message = letter.message.unwrap_or_default();
    let death = letter.doom.unwrap_or_default();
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
        cause: death.cause().name(),
        dead_at: Some(Time(death.time).to_proto()),
        reason: death.reason,
        attempts: letter.attempts,
        repair_id: RepairId::in_words(subscription, letter.repair),
        repair_result,
        failures: letter.failures.into_iter().map(failure).collect(),
        tenant: message.tenant,
    }
}
