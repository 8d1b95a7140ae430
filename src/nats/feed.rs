//! Pulls from a consumer, and answers its deliveries.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use async_nats::{Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::WatchStream;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Consumer, Error, Link,
    ack_subject::{AckSubjects, Delivered},
    api::{Pull, PullStatus, is_refused_pull, nanos, to_json},
    raw,
};
use crate::engine::{Coordinates, Event, Pulled, Reply};

const PULL_EXPIRES: Duration = Duration::from_secs(10);
const PULL_HEARTBEAT: Duration = Duration::from_secs(1);
const PULL_BYTES: usize = 8 << 20;
/// Batches that wait for the connection. Further ones are dropped, which the engine survives.
const QUEUED_BATCHES: usize = 256;

pub enum Outgoing {
    Pull {
        number: u64,
        batch: usize,
    },
    Reply(Coordinates, Reply),
    /// Fires once all before it have been handed to the connection.
    Marker(oneshot::Sender<()>),
}

pub struct Feed {
    consumer: Consumer,
    inbox: Subscriber,
    link_events: WatchStream<Option<String>>,
    connects: u64,
    /// How the last delivery's ack subject started.
    ack_root: String,
    batches: mpsc::Sender<Vec<Outgoing>>,
    writer: AbortOnDropHandle<()>,
    _activity: AbortOnDropHandle<()>,
}

impl Feed {
    pub async fn open(consumer: Consumer) -> Result<Self, Error> {
        let link = consumer.link();
        let inbox = link.client.new_inbox();
        let subscriber = link.client.subscribe(format!("{inbox}.*")).await;
        let (batches, queue) = mpsc::channel(QUEUED_BATCHES);
        Ok(Self {
            inbox: subscriber.map_err(Error::other)?,
            link_events: WatchStream::from_changes(link.events()),
            connects: link.connects(),
            ack_root: String::new(),
            batches,
            writer: AbortOnDropHandle::new(tokio::spawn(write(consumer.clone(), inbox, queue))),
            _activity: AbortOnDropHandle::new(tokio::spawn(consumer.clone().stay_active())),
            consumer,
        })
    }

    /// Never waits: while NATS is away, the subscription's task must go on serving its workers.
    pub fn send(&self, batch: Vec<Outgoing>) {
        if self.batches.try_send(batch).is_err() {
            tracing::debug!(
                "the connection is behind; JetStream will redeliver what was not answered"
            );
        }
    }

    /// Up to `max` events. A reconnect is reported before anything that came after it.
    pub fn poll(&mut self, cx: &mut Context<'_>, max: usize, events: &mut Vec<Event>) {
        while let Poll::Ready(Some(_)) = self.link_events.poll_next_unpin(cx) {}
        let start = events.len();
        while events.len() < start + max
            && let Poll::Ready(Some(event)) = self.poll_message(cx)
        {
            events.push(event);
        }
        let connects = self.consumer.link().connects();
        if std::mem::replace(&mut self.connects, connects) != connects {
            events.insert(start, Event::Disturbed);
        }
    }

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let Some(message) = ready!(self.inbox.poll_next_unpin(cx)) else {
            return Poll::Ready(None);
        };
        if let Some(delivered) = Delivered::of(&message) {
            if delivered.root != self.ack_root {
                self.ack_root = delivered.root.to_owned();
                self.consumer.link().site.set_ack_root(delivered.root);
            }
            return Poll::Ready(Some(Event::Delivered(Pulled {
                message: raw::delivered(&message, delivered.position),
                consumer_sequence: delivered.consumer_sequence,
                pending: delivered.pending,
            })));
        }
        let number = message
            .subject
            .rsplit('.')
            .next()
            .and_then(|n| n.parse().ok());
        Poll::Ready(Some(match (PullStatus::of(&message), number) {
            (PullStatus::CutShort, _) | (_, None) => {
                let description = message.description.as_deref().unwrap_or_default();
                tracing::debug!(status = ?message.status, description, "a pull was cut short");
                match is_refused_pull(description) {
                    true => Event::PullRefused(description.to_owned()),
                    false => Event::Disturbed,
                }
            }
            (PullStatus::Heartbeat, Some(number)) => Event::PullAlive(number),
            (_, Some(number)) => Event::PullEnded(number),
        }))
    }

    /// Sends what is queued, if the connection takes it soon.
    pub async fn close(self) {
        drop((self.batches, self.inbox));
        let _ = tokio::time::timeout(Duration::from_millis(500), self.writer).await;
    }
}

async fn write(consumer: Consumer, inbox: String, mut queue: mpsc::Receiver<Vec<Outgoing>>) {
    let (link, stream, name) = (consumer.link(), consumer.stream(), consumer.name());
    let next = link.api_subject(&Pull::subject(stream, name));
    let mut root = link.site.ack_root.subscribe();
    let subjects = |root: &str| AckSubjects::new(root, stream, name);
    let mut acks = subjects(&root.borrow_and_update());
    while let Some(batch) = queue.recv().await {
        if root.has_changed().unwrap_or(false) {
            acks = subjects(&root.borrow_and_update());
        }
        for outgoing in batch {
            // An error means that the client is closed, and then there is nobody to tell.
            let _ = match outgoing {
                Outgoing::Reply(to, reply) => {
                    let Ok(subject) = Subject::from_utf8(acks.subject(to)) else {
                        continue;
                    };
                    link.client.publish(subject, reply_body(reply)).await
                }
                Outgoing::Pull { number, batch } => {
                    let request = to_json(&pull(link, batch));
                    let reply = format!("{inbox}.{number}");
                    link.client
                        .publish_with_reply(next.clone(), reply, request)
                        .await
                }
                Outgoing::Marker(done) => {
                    let _ = done.send(());
                    continue;
                }
            };
        }
    }
    let _ = link.client.flush().await;
}

pub(super) fn pull(link: &Link, batch: usize) -> Pull {
    Pull {
        batch,
        // The largest message must fit, with its subject and ack subject.
        max_bytes: PULL_BYTES.max(link.max_payload() + (128 << 10)),
        expires: PULL_EXPIRES.into(),
        idle_heartbeat: PULL_HEARTBEAT.into(),
    }
}

fn reply_body(reply: Reply) -> Bytes {
    match reply {
        Reply::Ack => Bytes::from_static(b"+ACK"),
        Reply::Term => Bytes::from_static(b"+TERM"),
        Reply::InProgress => Bytes::from_static(b"+WPI"),
        Reply::Nak(delay) => format!("-NAK {{\"delay\":{}}}", nanos(delay)).into(),
    }
}
