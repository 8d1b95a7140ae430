//! Plans, starts and cancels repairs. The target's owner does all three.

use std::sync::Arc;

use tokio::time::Instant;
use tonic::Status;

use super::{
    audit::{Audit, check_note},
    paging::{Cursor, PAGE_TIME},
    reports::{self, Found},
};
use crate::{
    api::grpc::{
        auth::Caller,
        call::{Call, Gateway, Miss},
    },
    engine::{MAX_REPAIRS, Reach},
    ledger::Stored,
    model::{Policy, RepairId, Selector, Time},
    nats::{Error, Source},
    proto::{
        api::*,
        store::{RepairProgress, RepairRecord},
    },
    store::{DeadLetters, Filter, RepairStore, repairs::Reader},
    subscription::{Command, Handle, Query, RepairRoom},
};

pub async fn redrive(
    gateway: Arc<Gateway>,
    caller: Caller,
    mut request: RedriveRequest,
) -> Result<RedriveResponse, Status> {
    let filter = Filter::of_letters(request.filter.as_ref());
    let order = Order::new(
        &gateway,
        caller,
        &request.subscription,
        filter,
        None,
        &mut request.options,
    )
    .await?;
    order
        .target
        .owned(&request, async |handle| order.carry_out(handle).await)
        .await
}

pub async fn replay(
    gateway: Arc<Gateway>,
    caller: Caller,
    mut request: ReplayRequest,
) -> Result<ReplayResponse, Status> {
    let asked = request.filter.get_or_insert_default();
    let (filter, range) = (
        Filter::of_stream(asked),
        Some((asked.from_sequence, asked.to_sequence)),
    );
    let order = Order::new(
        &gateway,
        caller,
        &request.subscription,
        filter,
        range,
        &mut request.options,
    )
    .await?;
    order
        .target
        .owned(&request, async |handle| {
            let RedriveResponse {
                repair,
                plan,
                next_page_token,
            } = order.carry_out(handle).await?;
            Ok(ReplayResponse {
                repair,
                plan,
                next_page_token,
            })
        })
        .await
}

/// A redrive or a replay that has been checked.
struct Order {
    target: Call,
    /// Whose dead letters or stream it reads, and that one's settings.
    subscription: String,
    policy: Policy,
    filter: Filter,
    /// Of a replay: the sequences asked for, with zero for no bound.
    range: Option<(u64, u64)>,
    options: RepairOptions,
}

/// Where in its source a repair's messages are.
struct Extent {
    next: u64,
    last: u64,
    most: u64,
    removed: u64,
    until: Option<u64>,
}

impl Order {
    async fn new(
        gateway: &Arc<Gateway>,
        caller: Caller,
        subscription: &str,
        filter: Result<Filter, String>,
        range: Option<(u64, u64)>,
        options: &mut Option<RepairOptions>,
    ) -> Result<Self, Status> {
        let (source, options) = (
            Call::new(gateway, caller.clone(), subscription).await?,
            options.get_or_insert_default(),
        );
        let filter = filter
            .and_then(Filter::chosen)
            .map_err(Status::invalid_argument)?;
        if !(options.rate == 0.0 || (0.001..=1e9).contains(&options.rate)) {
            return Err(Status::invalid_argument(
                "`rate` is 0.001 to 1,000,000,000 messages a second, or zero for no limit",
            ));
        }
        check_note(&options.note)?;
        if options.request_id.is_empty() {
            // A call that is passed on may have to be repeated.
            options.request_id = format!("{:032x}", fastrand::u128(..));
        }
        let target = if options.to.is_empty() {
            source
        } else {
            Call::new(gateway, caller, &options.to).await?
        };
        let (policy, _) = gateway.replica.policy(subscription)?;
        Ok(Self {
            target,
            subscription: subscription.into(),
            policy,
            filter,
            range,
            options: options.clone(),
        })
    }

    async fn carry_out(&self, handle: Handle) -> Result<RedriveResponse, Miss> {
        if self.options.dry_run {
            return self.plan(&handle).await;
        }
        Ok(RedriveResponse {
            repair: Some(self.start(&handle).await?),
            ..RedriveResponse::default()
        })
    }

    fn record(&self) -> RepairRecord {
        let RepairOptions {
            force,
            include_stale,
            rate,
            ..
        } = self.options;
        RepairRecord {
            format: RepairRecord::FIRST,
            subscription: self.subscription.clone(),
            stream: self.policy.stream.clone(),
            subjects: self.policy.subjects.clone(),
            id_selector: self.policy.id.iter().map(Selector::to_string).collect(),
            criteria: Some(self.filter.criteria.clone()),
            progress: Some(RepairProgress {
                force: force || include_stale,
                include_stale,
                rate,
                ..RepairProgress::default()
            }),
            ..RepairRecord::default()
        }
    }

    async fn extent(&self) -> Result<Extent, Status> {
        let (link, criteria, stream) = (
            &self.target.replica().link,
            &self.filter.criteria,
            &self.policy.stream,
        );
        let Some((from, to)) = self.range else {
            let letters = DeadLetters::new(link.clone(), &self.subscription);
            let (last, most) = (letters.last_place().await?, letters.count().await?);
            return Ok(Extent {
                next: 1,
                last,
                most,
                removed: 0,
                until: criteria.until,
            });
        };
        let refused = |why: &str| {
            Status::failed_precondition(format!("stream {stream} cannot be replayed: {why}"))
        };
        let source = Source::new(link.clone(), stream);
        let info =
            source
                .readable()
                .await
                .map_err(|error| match error.is(Error::STREAM_NOT_FOUND) {
                    true => refused("it does not exist"),
                    false => error.into(),
                })?;

        if info.deletes_settled() {
            let kind = if info.is_work_queue() {
                "is a work queue"
            } else {
                "has interest retention"
            };
            return Err(refused(&format!(
                "it {kind}, so it has removed each message that was settled. Its dead letters can be redriven"
            )));
        }
        let (state, end) = (&info.state, info.state.last_seq);
        let (mut first, mut last) = (from.max(1), if to == 0 { end } else { to.min(end) });
        if criteria.since > 0 {
            // If it is the first that is left, any that have been removed may have been in range.
            let since = source.first_since(Time(criteria.since), end).await?;
            first = if since > state.first_seq.max(1) {
                first.max(since)
            } else {
                first
            };
        }
        if let Some(until) = criteria.until {
            let after = source
                .first_since(Time(until.saturating_add(1)), end)
                .await?;
            last = last.min(after.max(state.first_seq).max(1) - 1);
        }
        let next = first.max(state.first_seq).min(last + 1);
        // Should the stream be made anew, its messages are not those that were meant.
        let until = Some(
            criteria
                .until
                .unwrap_or(u64::MAX)
                .min(info.ts.max(state.last_ts).0),
        );
        let removed = source.removed(&info, first..=last).await?;
        Ok(Extent {
            next,
            last,
            most: last + 1 - next,
            removed,
            until,
        })
    }

    async fn plan(&self, handle: &Handle) -> Result<RedriveResponse, Miss> {
        let mut cursor = match Cursor::read(&self.options.page_token)? {
            Some(cursor) => cursor,
            None => {
                let Extent {
                    next,
                    last,
                    removed,
                    ..
                } = self.extent().await?;
                Cursor {
                    plan: Some(RepairPlan {
                        removed,
                        ..RepairPlan::default()
                    }),
                    ..Cursor::between(next, last)
                }
            }
        };
        let (record, link) = (self.record(), &self.target.replica().link);
        let (reader, reach) = (
            Reader::new(link, &record, self.filter.clone())?,
            record.progress.as_ref().map(Reach::of),
        );
        let (mut plan, deadline) = (cursor.plan.unwrap_or_default(), Instant::now() + PAGE_TIME);
        while cursor.next <= cursor.last && Instant::now() < deadline {
            let batch = reader.read(cursor.next, cursor.last).await?;
            for candidate in &batch.candidates {
                cursor.find(self.filter.index(&candidate.known_as()));
            }
            cursor.next = batch.next;
            plan = handle
                .query(|reply| Query::PlanRepair {
                    candidates: batch.candidates,
                    reach: reach.unwrap_or_default(),
                    plan,
                    reply,
                })
                .await?;
        }
        plan.ids_not_found = cursor.not_found(&self.filter.ids).count() as u64;
        cursor.plan = Some(plan);
        Ok(RedriveResponse {
            repair: None,
            plan: Some(plan),
            next_page_token: cursor.token_if_more(),
        })
    }

    /// The audit log first, then the repair's record, and last the ledger, which makes it run.
    async fn start(&self, handle: &Handle) -> Result<Repair, Miss> {
        let (call, id) = (
            &self.target,
            RepairId::of_request(&self.target.name, &self.options.request_id),
        );
        let (store, number) = (
            RepairStore::new(call.replica().link.clone(), &id.target, id.number),
            id.number,
        );
        let _one_at_a_time = handle.starting.lock().await;
        let room = handle
            .command(|reply| Command::PrepareRepair { number, reply })
            .await?;
        let stored = store.record().await?;
        // One that has rows, and does not run, was lost with its ledger.
        if room == RepairRoom::Running
            || stored.as_ref().is_some_and(|record| record.ended > 0)
            || store.page(1).await?.is_some()
        {
            return Ok(Found::at_owner(handle, &store, &id, false).await?.repair());
        }
        let full = || {
            Status::resource_exhausted(format!(
                "{} has {MAX_REPAIRS} repairs running; wait for one, or cancel it",
                id.target
            ))
        };
        if room == RepairRoom::Full {
            return Err(full().into());
        }
        let record = match stored {
            Some(record) => record,
            None => self.store(&store, &id).await?,
        };
        let progress = record.progress.unwrap_or_default();
        if !handle
            .command(|reply| Command::StartRepair { progress, reply })
            .await?
        {
            return Err(full().into());
        }
        tracing::info!(subscription = id.target, repair = %id, by = call.caller.name(), "a repair has started");
        Ok(Found::at_owner(handle, &store, &id, false).await?.repair())
    }

    async fn store(&self, store: &RepairStore, id: &RepairId) -> Result<RepairRecord, Status> {
        let (
            Extent {
                next,
                last,
                most,
                until,
                ..
            },
            mut record,
        ) = (self.extent().await?, self.record());
        let RepairOptions {
            force,
            include_stale,
            note,
            ..
        } = &self.options;
        let origin =
            (self.subscription != id.target).then(|| format!("from {}", self.subscription));
        let reach = [(*include_stale, "including stale"), (*force, "forced")]
            .into_iter()
            .find(|(set, _)| *set);
        let words: Vec<_> = origin
            .into_iter()
            .chain([self.filter.words.clone()])
            .chain(reach.map(|(_, words)| words.into()))
            .collect();
        let mut audit = Audit::of(
            &self.target,
            if self.range.is_some() {
                "replay"
            } else {
                "redrive"
            },
            &words.join(", "),
            note,
        )?;
        audit.record.repair = id.number;
        let lists = [self.filter.ids.len(), self.filter.criteria.sequences.len()];
        let most = lists
            .into_iter()
            .filter(|&listed| listed > 0)
            .fold(most, |most, listed| most.min(listed as u64));
        record.audit = Some(audit.record.clone());
        record.criteria.get_or_insert_default().until = until;
        record.progress = record.progress.map(|progress| RepairProgress {
            number: id.number,
            id: id.to_string(),
            next,
            last,
            most,
            ..progress
        });
        audit.begin().await?;
        let stored = async {
            record.id_parts = store.put_ids(&self.filter.ids).await?;
            store.put_record(&record).await
        };
        match stored.await.map_err(Status::from) {
            Ok(()) => Ok(record),
            Err(status) => {
                audit.end(Err(&status)).await;
                Err(status)
            }
        }
    }
}

pub async fn cancel(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: CancelRepairRequest,
) -> Result<CancelRepairResponse, Status> {
    let (call, id, store) = reports::locate(&gateway, caller, &request.id).await?;
    let (mut audit, number) = (Audit::of(&call, "cancel", "", &request.note)?, id.number);
    audit.record.repair = number;
    call.owned(&request, async |handle| {
        if handle
            .query(|reply| Query::Repair {
                number,
                with_open: false,
                reply,
            })
            .await?
            .is_some()
        {
            let cancel = async {
                Ok(handle
                    .command(|reply| Command::CancelRepair { number, reply })
                    .await
                    .map_err(Miss::from)?)
            };
            audit
                .clone()
                .around(cancel, |()| "cancelled".into())
                .await?;
        }
        Ok(CancelRepairResponse {
            repair: Some(Found::at_owner(&handle, &store, &id, false).await?.repair()),
        })
    })
    .await
}
