//! The worker's loop. At most `concurrency` handlers run at once, those whose leases have been
//! revoked included.

use std::time::Duration;

use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use super::{
    handler::{Handler, hand_back},
    leases::Leases,
    stream::{Client, Stream},
};
use crate::{
    client::{
        connection::Target,
        failure::{ConnectError, is_transient},
    },
    model::time::{duration_from_proto, duration_to_proto},
    proto::api::{Open, WorkRequest, WorkResponse, outcome::Verdict},
};

const HEARTBEAT: Duration = Duration::from_secs(5);
const REATTACH_GRACE: Duration = Duration::from_secs(30);
const MAX_FRAME: usize = 128 << 20;
/// After the drain's timeout: the time for handlers to stop, and to hand their messages back.
const STOP_GRACE: Duration = Duration::from_secs(7);

pub struct Settings {
    pub subscription: String,
    pub concurrency: u32,
    pub worker_name: String,
    pub handler_version: String,
    /// How long running handlers may go on once a drain has begun.
    pub drain_timeout: Duration,
}

/// What a worker tells its user while it runs.
pub enum Event<'a> {
    /// The gateway has accepted a stream.
    Ready,
    /// A stream has failed, and the worker will open another.
    Retrying(&'a Status),
}

#[derive(Debug, thiserror::Error)]
pub enum WorkerError<E> {
    /// The gateway has refused the worker, and would refuse it again.
    #[error(transparent)]
    Refused(Status),
    #[error(transparent)]
    Handler(E),
    #[error(transparent)]
    Panicked(JoinError),
}

pub struct Worker<H: Handler> {
    settings: Settings,
    handler: H,
    client: Client,
    /// The same on every stream, so that the gateway knows the worker again.
    id: String,
    leases: Leases,
    running: JoinSet<(String, Result<Verdict, H::Error>)>,
    /// When running handlers are stopped. Set once the drain has begun.
    drain_until: Option<Instant>,
    /// Stops every handler.
    stop: CancellationToken,
    failure: Option<H::Error>,
    stream: Option<Stream>,
    /// The `max_in_flight` that the gateway was last told.
    limit: u32,
    /// Whether this stream's gateway gives receipts for limits. One of 0.1.0 does not.
    has_limit_receipts: bool,
    /// `limit` has had no receipt, so deliveries under an earlier one may still come.
    is_limit_unconfirmed: bool,
}

impl<H: Handler> Worker<H> {
    pub fn new(target: &Target, settings: Settings, handler: H) -> Result<Self, ConnectError> {
        Ok(Self {
            settings,
            handler,
            client: Client::new(target.lasting(HEARTBEAT)?).max_decoding_message_size(MAX_FRAME),
            id: format!("{:032x}", fastrand::u128(..)),
            leases: Leases::default(),
            running: JoinSet::new(),
            drain_until: None,
            stop: CancellationToken::new(),
            failure: None,
            stream: None,
            limit: 0,
            has_limit_receipts: false,
            is_limit_unconfirmed: false,
        })
    }

    /// Works until it has drained. The first time that `shutdown` returns, the drain begins, and
    /// the second time, the handlers are stopped at once. `shutdown` must be safe to cancel.
    pub async fn run(
        mut self,
        mut shutdown: impl AsyncFnMut(),
        mut report: impl FnMut(Event),
    ) -> Result<(), WorkerError<H::Error>> {
        let (mut heartbeat, mut failures) = (HEARTBEAT, 0u32);
        // `wake` is the time of the next heartbeat, or of the next try to connect.
        let (mut wake, mut last_heard) = (Instant::now(), Instant::now());
        while !self.has_drained() {
            let deadline = self.drain_deadline();
            let heard = tokio::select! {
                () = shutdown() => {
                    self.on_shutdown();
                    continue;
                }
                () = sleep_until(deadline.unwrap_or(wake)), if deadline.is_some() => {
                    if self.stop.is_cancelled() {
                        break;
                    }
                    self.stop.cancel();
                    continue;
                }
                Some(ended) = self.running.join_next() => {
                    let (lease, verdict) = ended.map_err(WorkerError::Panicked)?;
                    self.on_handled(lease, verdict);
                    continue;
                }
                () = sleep_until(wake) => {
                    wake = Instant::now() + heartbeat;
                    if self.stream.is_none() {
                        self.connect();
                        last_heard = Instant::now();
                    }
                    if last_heard.elapsed() < 3 * heartbeat {
                        self.send(WorkRequest::default());
                        continue;
                    }
                    Err(Status::unavailable("the gateway has gone silent"))
                }
                Some(heard) = async { self.stream.as_mut()?.receive().await } => heard,
            };
            match heard {
                Ok(frame) => {
                    if let Some(ready) = &frame.ready {
                        heartbeat = ready
                            .heartbeat_interval
                            .map_or(HEARTBEAT, duration_from_proto);
                        self.has_limit_receipts = ready.limit_receipts;
                        failures = 0;
                        report(Event::Ready);
                    }
                    last_heard = Instant::now();
                    self.on_frame(frame);
                }
                // A subscription that is not found may be about to be created.
                Err(status) if is_transient(&status) || status.code() == Code::NotFound => {
                    self.stream = None;
                    report(Event::Retrying(&status));
                    failures += 1;
                    let millis = fastrand::u64(25..=50) << failures.min(6);
                    wake = Instant::now() + Duration::from_millis(millis);
                }
                Err(status) => {
                    self.stream = None;
                    self.stop.cancel();
                    self.running.join_all().await;
                    return Err(WorkerError::Refused(status));
                }
            }
        }
        self.failure.map(WorkerError::Handler).map_or(Ok(()), Err)
    }

    fn connect(&mut self) {
        let (held_leases, outcomes) = self.leases.reattach();
        self.limit = self.room();
        (self.has_limit_receipts, self.is_limit_unconfirmed) = (false, false);
        let open = Open {
            subscription: self.settings.subscription.clone(),
            max_in_flight: Some(self.limit),
            worker_name: self.settings.worker_name.clone(),
            handler_version: self.settings.handler_version.clone(),
            max_frame_bytes: MAX_FRAME as u32,
            max_in_flight_bytes: 0,
            heartbeat_interval: Some(duration_to_proto(HEARTBEAT)),
            want_receipts: true,
            reattach_grace: Some(duration_to_proto(REATTACH_GRACE)),
            held_leases,
            worker_id: self.id.clone(),
            want_limit_receipts: true,
        };
        self.stream = Some(Stream::open(self.client.clone()));
        self.send(WorkRequest {
            open: Some(open),
            outcomes,
            ..WorkRequest::default()
        });
    }

    /// How many leases the gateway may give. A handler whose lease is gone takes up its slot until
    /// it has stopped.
    fn room(&self) -> u32 {
        if self.drain_until.is_some() {
            return 0;
        }
        let stopping = self.running.len().saturating_sub(self.leases.unanswered());
        self.settings.concurrency.saturating_sub(stopping as u32)
    }

    /// Sends the frame, with the worker's limit if that has changed.
    fn send(&mut self, mut frame: WorkRequest) {
        let room = self.room();
        frame.max_in_flight = (room != self.limit).then_some(room);
        self.is_limit_unconfirmed |= room != self.limit;
        self.limit = room;
        if let Some(stream) = &self.stream {
            stream.send(frame);
        }
    }

    fn answer(&mut self, lease: String, verdict: Verdict) {
        let outcomes = self.leases.answer(lease, verdict).into_iter().collect();
        self.send(WorkRequest {
            outcomes,
            ..WorkRequest::default()
        });
    }

    fn on_frame(&mut self, frame: WorkResponse) {
        for delivery in frame.deliveries() {
            let (lease, stop) = (delivery.lease.clone(), self.stop.child_token());
            self.leases.start(lease.clone(), stop.clone());
            let is_full = self.running.len() >= self.settings.concurrency as usize;
            if is_full || self.drain_until.is_some() {
                self.answer(lease, hand_back("the worker had no room"));
                continue;
            }
            let handling = self.handler.handle(delivery, stop);
            self.running.spawn(async move { (lease, handling.await) });
        }
        if frame.max_in_flight == Some(self.limit) {
            self.is_limit_unconfirmed = false;
        }
        for lease in &frame.recorded {
            self.leases.on_receipt(lease);
        }
        for revocation in frame.revoked {
            if self.leases.on_revocation(revocation) {
                self.send(WorkRequest::default());
            }
        }
    }

    fn on_handled(&mut self, lease: String, verdict: Result<Verdict, H::Error>) {
        let verdict = verdict.unwrap_or_else(|error| {
            self.failure = Some(error);
            self.drain(self.settings.drain_timeout);
            hand_back("the worker cannot run its program")
        });
        self.answer(lease, verdict);
    }

    fn on_shutdown(&mut self) {
        self.drain(match self.drain_until {
            None => self.settings.drain_timeout,
            Some(_) => Duration::ZERO,
        });
    }

    fn drain(&mut self, timeout: Duration) {
        let until = Instant::now() + timeout;
        self.drain_until = Some(self.drain_until.map_or(until, |earlier| earlier.min(until)));
        self.send(WorkRequest::default());
    }

    /// When a drain stops the handlers, or, if it has done so, when it stops waiting for them.
    fn drain_deadline(&self) -> Option<Instant> {
        let until = self.drain_until?;
        Some(if self.stop.is_cancelled() {
            until + STOP_GRACE
        } else {
            until
        })
    }

    /// Without receipts for limits, a delivery that is on its way is left to the gateway, which
    /// takes it for held by a lost worker.
    fn has_drained(&self) -> bool {
        let may_get_more =
            self.stream.is_some() && self.has_limit_receipts && self.is_limit_unconfirmed;
        self.drain_until.is_some()
            && self.leases.is_empty()
            && self.running.is_empty()
            && !may_get_more
    }
}
