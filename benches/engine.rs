//! The engine alone: JetStream and the workers answer at once, and cost next to nothing.
//!
//! It prints the time for each message. Its arguments, if any, are a row and a number of messages.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use ackgate::{
    engine::{
        Action, ConsumerChange, ConsumerView, CopyReply, Engine, Event, Notice, Pulled, Read,
        Terms, View,
    },
    ledger::{self, Ledger, Loader, Writer},
    model::{Message, Policy, Time},
    proto::{
        api::{Ack, Nak, Outcome, WorkRequest, outcome::Verdict},
        store::Position,
    },
    translate::{self, DeliveryEncoder},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const START: Time = Time(1_700_000_000_000_000_000);
const WORKERS: u64 = 4;
const SLOTS: u32 = 250;

struct Row {
    name: &'static str,
    /// Whether each message has one of 10,000 keys and a version, and keeps its key's order.
    is_keyed: bool,
    /// Whether every tenth delivery is naked, for 5 ms.
    has_naks: bool,
}

const ROWS: [Row; 3] = [
    Row {
        name: "plain",
        is_keyed: false,
        has_naks: false,
    },
    Row {
        name: "keyed",
        is_keyed: true,
        has_naks: false,
    },
    Row {
        name: "retries",
        is_keyed: false,
        has_naks: true,
    },
];

/// All that a worker reads of a delivery.
#[derive(prost::Message)]
struct Leased {
    #[prost(string, tag = 1)]
    lease: String,
}

/// The stream, its consumer and the workers.
struct Outside<'a> {
    row: &'a Row,
    messages: u64,
    consumer: ConsumerView,
    deliveries: u64,
    acked: u64,
    events: Vec<Event>,
    outcomes: BTreeMap<u64, Vec<Outcome>>,
}

fn message(sequence: u64) -> Message {
    let [mut number, mut key] = [itoa::Buffer::new(); 2];
    let headers = vec![
        ("Nats-Msg-Id", number.format(sequence)),
        ("Key", key.format(sequence % 10_000)),
    ];
    let position = Position::new(sequence, START.0 + sequence);
    Message::new(position, "orders.created", headers, &[b'x'; 256])
}

impl Outside<'_> {
    fn answer(&mut self, action: Action) {
        let event = match action {
            Action::Ledger(ledger::Request::Append { .. }) => Event::Ledger(ledger::Reply::Stored),
            Action::Copies(_) => Event::Copies(CopyReply::Read(Default::default())),
            Action::Probe(round, _) => Event::Probed(round, Ok(self.view())),
            Action::ChangeConsumer(round, ConsumerChange::Update(settings, _)) => {
                self.consumer.conforms = true;
                self.consumer.stamp = settings.stamp;
                self.consumer.max_ack_pending = settings.max_ack_pending;
                Event::ConsumerChanged(round, Ok(()))
            }
            Action::Fetch(position) => {
                Event::Fetched(position, Read::Found(message(position.sequence), None))
            }
            Action::Pull { batch, .. } => return self.deliver(batch as u64),
            Action::Tell(session, Notice::Delivery(delivery)) => {
                return self.run(session, &delivery);
            }
            Action::Reply(_, ackgate::engine::Reply::Ack) => return self.acked += 1,
            _ => return,
        };
        self.events.push(event);
    }

    fn view(&self) -> Box<View> {
        let consumer = ConsumerView {
            consumer_sequence: self.consumer.delivered,
            unacked: self.consumer.delivered - self.acked,
            ..self.consumer.clone()
        };
        Box::new(View {
            keeps_messages: true,
            last_sequence: self.messages,
            now: START,
            consumer: Some(consumer),
            ..View::default()
        })
    }

    fn deliver(&mut self, batch: u64) {
        let first = self.consumer.delivered + 1;
        self.consumer.delivered = self.messages.min(self.consumer.delivered + batch);
        self.events
            .extend((first..=self.consumer.delivered).map(|sequence| {
                Event::Delivered(Pulled {
                    message: message(sequence),
                    consumer_sequence: sequence,
                    pending: self.messages - sequence,
                })
            }));
    }

    fn run(&mut self, session: u64, delivery: &[u8]) {
        let Leased { lease } = prost::Message::decode(delivery).expect("a delivery");
        self.deliveries += 1;
        let verdict = Some(if self.row.has_naks && self.deliveries.is_multiple_of(10) {
            let delay = Duration::from_millis(5).try_into().ok();
            Verdict::Nak(Nak {
                delay,
                reason: "try again".into(),
            })
        } else {
            Verdict::Ack(Ack {})
        });
        self.outcomes
            .entry(session)
            .or_default()
            .push(Outcome { lease, verdict });
    }

    fn send_outcomes(&mut self) {
        for (session, outcomes) in std::mem::take(&mut self.outcomes) {
            let request = WorkRequest {
                outcomes,
                ..WorkRequest::default()
            };
            self.events
                .push(Event::Frame(session, translate::frame(request)));
        }
    }
}

fn engine(row: &Row) -> Engine {
    let mut policy = Policy::new("ORDERS");
    if row.is_keyed {
        policy.key = "header:Key".parse().ok();
        policy.version = "header:Nats-Msg-Id".parse().ok();
        policy.ordered = true;
    }
    let writer = Writer {
        epoch: 1,
        run: 1,
        record_bytes: 256 << 10,
        compact_after: 4 << 20,
    };
    let loaded = Loader::new(0).finish(0).expect("an empty ledger loads");
    let mut engine = Engine::new(
        policy,
        Ledger::new(loaded, writer),
        8 << 20,
        Box::<DeliveryEncoder>::default(),
        START,
    );
    for session in 0..WORKERS {
        let terms = Terms {
            max_in_flight: SLOTS,
            max_frame_bytes: 4 << 20,
            max_in_flight_bytes: 64 << 20,
            ..Terms::default()
        };
        engine.handle(START, Event::Joined(session, Box::new(terms)));
    }
    engine
}

/// Runs until every message has been acked to JetStream.
fn time(row: &Row, messages: u64) -> Duration {
    let (mut engine, mut now) = (engine(row), START);
    let mut outside = Outside {
        row,
        messages,
        consumer: ConsumerView::default(),
        deliveries: 0,
        acked: 0,
        events: Vec::new(),
        outcomes: BTreeMap::new(),
    };
    let started = Instant::now();
    while outside.acked < messages {
        now = now + Duration::from_millis(1);
        assert!(now.since(START).as_secs() < 3600, "the engine has stalled");
        outside
            .events
            .drain(..)
            .for_each(|event| engine.handle(now, event));
        engine.poll(now).for_each(|action| outside.answer(action));
        outside.send_outcomes();
    }
    started.elapsed()
}

fn main() {
    let mut arguments = std::env::args().skip(1).filter(|word| word != "--bench");
    let wanted = arguments.next();
    let messages = arguments
        .next()
        .map_or(2_000_000, |n| n.parse().expect("a number"));
    for row in ROWS
        .iter()
        .filter(|row| wanted.as_ref().is_none_or(|name| name == row.name))
    {
        let nanos = time(row, messages).as_nanos() / u128::from(messages);
        println!("{:8} {nanos} ns a message", row.name);
    }
}
