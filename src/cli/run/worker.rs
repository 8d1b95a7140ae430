//! The worker's side of the protocol: it reconnects, reattaches its leases, and drains on a signal.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use anyhow::anyhow;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, service::interceptor::InterceptedService};

use super::{Args, child};
use crate::{
    cli::{
        client::{Connection, Options, is_passing},
        serve::Signals,
    },
    cluster::host_name,
    model::{
        text::printable,
        time::{duration_from_proto, duration_to_proto},
    },
    proto::api::{outcome::Verdict, worker_service_client::WorkerServiceClient, *},
};

const HEARTBEAT: Duration = Duration::from_secs(5);
const REATTACH_GRACE: Duration = Duration::from_secs(30);
const MAX_FRAME: usize = 128 << 20;
/// After the drain's timeout: for programs to die, and for their messages to be handed back.
const LAST_WORDS: Duration = Duration::from_secs(7);

/// There are at most `concurrency` that run, and as many again that await their receipt.
enum Lease {
    Running(CancellationToken),
    /// It has timed out, and takes its slot until it is answered.
    TimedOut,
    Answered(Verdict),
}

/// What a stream's task has heard. An error or `None` is its end.
type Heard = Result<Option<WorkResponse>, Status>;

pub(super) struct Worker<'a> {
    args: Arc<Args>,
    options: &'a Options,
    client: WorkerServiceClient<Connection>,
    id: String,
    leases: HashMap<String, Lease>,
    children: JoinSet<(String, io::Result<Verdict>)>,
    /// When running programs are stopped. Set once the drain has begun.
    drain_until: Option<Instant>,
    stop: CancellationToken,
    failure: Option<anyhow::Error>,
    /// To the gateway, while there is a stream. No more frames wait than there are leases.
    frames: Option<mpsc::UnboundedSender<WorkRequest>>,
    limit: u32,
}

impl<'a> Worker<'a> {
    pub fn new(args: Args, options: &'a Options) -> anyhow::Result<Self> {
        let endpoint = options
            .endpoint()?
            .http2_keep_alive_interval(HEARTBEAT)
            .keep_alive_timeout(2 * HEARTBEAT);
        let connection = InterceptedService::new(endpoint.connect_lazy(), options.credentials()?);
        Ok(Self {
            args: Arc::new(args),
            options,
            client: WorkerServiceClient::new(connection).max_decoding_message_size(MAX_FRAME),
            id: format!("{:032x}", fastrand::u128(..)),
            leases: HashMap::new(),
            children: JoinSet::new(),
            drain_until: None,
            stop: CancellationToken::new(),
            failure: None,
            frames: None,
            limit: 0,
        })
    }

    pub async fn run(mut self) -> anyhow::Result<()> {
        let mut signals = Signals::new()?;
        let (mut stream, mut failures, mut complaint) =
            (None::<mpsc::Receiver<Heard>>, 0u32, String::new());
        let (mut heartbeat, mut wake, mut last_heard) = (HEARTBEAT, Instant::now(), Instant::now());
        while !(self.drain_until.is_some() && self.leases.is_empty() && self.children.is_empty()) {
            let drain_step = self.drain_until.map(|until| {
                if self.stop.is_cancelled() {
                    until + LAST_WORDS
                } else {
                    until
                }
            });
            let heard = tokio::select! {
                _ = signals.next() => {
                    // A second signal does not wait.
                    self.drain(if self.drain_until.is_some() { Duration::ZERO } else { self.args.drain_timeout });
                    continue;
                }
                () = sleep_until(drain_step.unwrap_or(wake)), if drain_step.is_some() => {
                    if self.stop.is_cancelled() {
                        break;
                    }
                    self.stop.cancel();
                    continue;
                }
                Some(ended) = self.children.join_next() => {
                    let (lease, verdict) = ended?;
                    self.on_exit(lease, verdict);
                    continue;
                }
                () = sleep_until(wake) => {
                    wake = Instant::now() + heartbeat;
                    if stream.is_none() {
                        (stream, last_heard) = (Some(self.connect()), Instant::now());
                    }
                    if last_heard.elapsed() < 3 * heartbeat {
                        self.send(WorkRequest::default());
                        continue;
                    }
                    Err(Status::unavailable("the gateway has gone silent"))
                }
                Some(heard) = async { stream.as_mut()?.recv().await } => heard,
            };
            let status = match heard {
                Ok(Some(frame)) => {
                    if let Some(ready) = &frame.ready {
                        heartbeat = ready
                            .heartbeat_interval
                            .map_or(HEARTBEAT, duration_from_proto);
                        (failures, complaint) = (0, String::new());
                        eprintln!("ackgate: taking messages of {}", self.args.subscription);
                    }
                    last_heard = Instant::now();
                    self.on_frame(frame);
                    continue;
                }
                Ok(None) => Status::unavailable("the gateway has ended the stream"),
                Err(status) => status,
            };
            (stream, self.frames) = (None, None);
            if !is_passing(&status) && status.code() != Code::NotFound {
                self.stop.cancel();
                self.children.join_all().await;
                return Err(status.into());
            }
            let why = self.options.explain(&status);
            if complaint != why {
                eprintln!("ackgate: {}; trying again", printable(&why));
            }
            (complaint, failures) = (why, failures + 1);
            wake =
                Instant::now() + Duration::from_millis(fastrand::u64(25..=50) << failures.min(6));
        }
        self.failure.map_or(Ok(()), Err)
    }

    fn connect(&mut self) -> mpsc::Receiver<Heard> {
        self.leases
            .retain(|_, lease| !matches!(lease, Lease::TimedOut));
        self.limit = self.room();
        let open = Open {
            subscription: self.args.subscription.clone(),
            max_in_flight: Some(self.limit),
            worker_name: self
                .args
                .worker_name
                .clone()
                .unwrap_or_else(|| format!("{}-{}", host_name(), std::process::id())),
            handler_version: self.args.handler_version.clone(),
            max_frame_bytes: MAX_FRAME as u32,
            max_in_flight_bytes: 0,
            heartbeat_interval: Some(duration_to_proto(HEARTBEAT)),
            want_receipts: true,
            reattach_grace: Some(duration_to_proto(REATTACH_GRACE)),
            held_leases: self.leases.keys().cloned().collect(),
            worker_id: self.id.clone(),
        };
        let outcomes = self.leases.iter().filter_map(|(lease, state)| match state {
            Lease::Answered(verdict) => Some(Outcome {
                lease: lease.clone(),
                verdict: Some(verdict.clone()),
            }),
            _ => None,
        });
        let first = WorkRequest {
            open: Some(open),
            outcomes: outcomes.collect(),
            ..WorkRequest::default()
        };
        let ((frames, outgoing), (tell, heard), mut client) = (
            mpsc::unbounded_channel(),
            mpsc::channel(1),
            self.client.clone(),
        );
        self.frames = Some(frames);
        self.send(first);
        tokio::spawn(async move {
            let listen = async {
                let mut incoming = client
                    .work(UnboundedReceiverStream::new(outgoing))
                    .await?
                    .into_inner();
                while let Some(frame) = incoming.message().await?
                    && tell.send(Ok(Some(frame))).await.is_ok()
                {}
                Ok(None)
            };
            tokio::select! {
                end = listen => drop(tell.send(end).await),
                () = tell.closed() => {}
            }
        });
        heard
    }

    /// Programs whose leases have gone take their slots until they have died.
    fn room(&self) -> u32 {
        let leased = self
            .leases
            .values()
            .filter(|lease| !matches!(lease, Lease::Answered(_)))
            .count();
        let dying = self.children.len().saturating_sub(leased) as u32;
        if self.drain_until.is_some() {
            0
        } else {
            self.args.concurrency.saturating_sub(dying)
        }
    }

    /// With the limit, if that has changed.
    fn send(&mut self, mut frame: WorkRequest) {
        let room = self.room();
        frame.max_in_flight =
            Some(room).filter(|&room| room != std::mem::replace(&mut self.limit, room));
        // If the stream has broken, the next one is told all that it needs.
        if let Some(frames) = &self.frames {
            let _ = frames.send(frame);
        }
    }

    fn drain(&mut self, patience: Duration) {
        let until = Instant::now() + patience;
        self.drain_until = Some(self.drain_until.map_or(until, |earlier| earlier.min(until)));
        self.send(WorkRequest::default());
    }

    fn answer(&mut self, lease: String, verdict: Verdict) {
        let outcomes = match self.leases.remove(&lease) {
            None => Vec::new(),
            Some(state) => {
                if !matches!(state, Lease::TimedOut) {
                    self.leases
                        .insert(lease.clone(), Lease::Answered(verdict.clone()));
                }
                vec![Outcome {
                    lease,
                    verdict: Some(verdict),
                }]
            }
        };
        self.send(WorkRequest {
            outcomes,
            ..WorkRequest::default()
        });
    }

    fn on_frame(&mut self, frame: WorkResponse) {
        for delivery in frame.deliveries() {
            let (lease, stop, args) = (
                delivery.lease.clone(),
                self.stop.child_token(),
                self.args.clone(),
            );
            self.leases
                .insert(lease.clone(), Lease::Running(stop.clone()));
            if self.drain_until.is_some() || self.children.len() >= args.concurrency as usize {
                self.answer(lease, child::hand_back("the worker had no room"));
                continue;
            }
            self.children.spawn(async move {
                (
                    lease,
                    child::run(&args.command, &args.subscription, delivery, stop).await,
                )
            });
        }
        for lease in &frame.recorded {
            self.leases.remove(lease);
        }
        for revocation in frame.revoked {
            if let Some(Lease::Running(stop)) = self.leases.remove(&revocation.lease) {
                stop.cancel();
                if revocation.reason() == RevocationReason::TimedOut {
                    self.leases.insert(revocation.lease, Lease::TimedOut);
                }
                self.send(WorkRequest::default());
            }
        }
    }

    fn on_exit(&mut self, lease: String, verdict: io::Result<Verdict>) {
        // That is no fault of the message's, and every other would meet it too.
        let verdict = verdict.unwrap_or_else(|error| {
            self.failure = Some(anyhow!(
                "cannot run {}: {error}",
                self.args.command[0].display()
            ));
            self.drain(self.args.drain_timeout);
            child::hand_back("the worker cannot run its program")
        });
        self.answer(lease, verdict);
    }
}
