//! Workers that fail, hang, answer late, die, and come back with their leases.

use std::{collections::BTreeMap, time::Duration};

use ackgate::{
    engine::{Event, Fault, Notice, Revocation, Session, Terms},
    model::{Time, time::duration_to_proto},
    proto::api::{
        Ack, Defer, Delivery, Nak, Outcome, Progress, Terminate, WorkRequest, outcome::Verdict,
    },
    translate,
};
use prost::Message;

use crate::{
    scenario::{Nature, SMALL_FRAME, TIMEOUT},
    world::World,
};

pub struct Worker {
    terms: Terms,
    pub stream: Option<Stream>,
    /// What it runs, and what it has answered without a receipt.
    leases: BTreeMap<String, Option<Verdict>>,
    alive: bool,
}

#[derive(Clone, Copy)]
pub struct Stream {
    gateway: usize,
    session: Session,
    last_up: Time,
    last_down: Time,
}

impl World {
    pub fn add_worker(&mut self) {
        let (id, rng) = (self.workers.len(), &mut self.rng);
        let terms = Terms {
            worker_id: format!("w{id}"),
            max_in_flight: rng.choice([1, 2, 6, 20]).unwrap(),
            max_frame_bytes: rng.choice([SMALL_FRAME, 1 << 20]).unwrap(),
            max_in_flight_bytes: rng.choice([100, 1 << 20, 1 << 20]).unwrap(),
            want_receipts: true,
            grace: Duration::from_millis(rng.choice([0, 0, 500, 5000]).unwrap()),
            ..Terms::default()
        };
        self.workers.push(Worker {
            terms,
            stream: None,
            leases: BTreeMap::new(),
            alive: true,
        });
        self.within(1000, move |w| w.connect(id));
    }

    fn connect(&mut self, id: usize) {
        let gateway = self.owner();
        if !self.workers[id].alive || self.workers[id].stream.is_some() {
            return;
        }
        if self.gateways[gateway].is_none() {
            return self.within(700, move |w| w.connect(id));
        }
        self.sessions += 1;
        let (session, worker) = (self.sessions, &mut self.workers[id]);
        worker.stream = Some(Stream {
            gateway,
            session,
            last_up: Time(0),
            last_down: Time(0),
        });
        let mut terms = worker.terms.clone();
        terms.held_leases = worker.leases.keys().cloned().collect();
        let answered = worker
            .leases
            .clone()
            .into_iter()
            .filter(|(_, verdict)| verdict.is_some());
        let frame = WorkRequest {
            outcomes: answered
                .map(|(lease, verdict)| Outcome { lease, verdict })
                .collect(),
            ..WorkRequest::default()
        };
        self.hand(gateway, Event::Joined(session, Box::new(terms)));
        self.speak(id, frame);
    }

    /// Loses what is on its way. The gateway may notice only after the worker is back.
    pub fn break_stream(&mut self, id: usize, fault: Fault) {
        let worker = &mut self.workers[id];
        let Some(stream) = worker.stream.take() else {
            return;
        };
        if worker.terms.grace.is_zero() {
            worker.leases.clear();
        }
        self.within(400, move |w| {
            w.hand(stream.gateway, Event::Left(stream.session, fault))
        });
        self.within(1000, move |w| w.connect(id));
    }

    pub fn drop_streams_to(&mut self, gateway: usize) {
        for id in 0..self.workers.len() {
            if self.workers[id]
                .stream
                .is_some_and(|stream| stream.gateway == gateway)
            {
                self.break_stream(id, Fault::Gateway);
            }
        }
    }

    pub fn kill_worker(&mut self, id: usize) {
        if std::mem::take(&mut self.workers[id].alive) {
            self.count("worker died");
            self.break_stream(id, Fault::Worker);
            self.add_worker();
        }
    }

    fn on_stream(&self, session: Session) -> Option<usize> {
        let mut streams = self.workers.iter().map(|worker| worker.stream);
        streams.position(|stream| stream.is_some_and(|stream| stream.session == session))
    }

    fn speak(&mut self, id: usize, frame: WorkRequest) {
        let arrival = self.arrival();
        if let Some(stream) = &mut self.workers[id].stream {
            stream.last_up = stream.last_up.max(arrival);
            let Stream {
                gateway,
                session,
                last_up,
                ..
            } = *stream;
            self.at(last_up, move |w| {
                if w.on_stream(session).is_some() {
                    w.hand(gateway, Event::Frame(session, translate::frame(frame)));
                }
            });
        }
    }

    pub fn tell(&mut self, session: Session, notice: Notice) {
        self.checker.on_notice(self.now, session, &notice);
        let (Some(id), arrival) = (self.on_stream(session), self.arrival()) else {
            return;
        };
        let stream = self.workers[id].stream.as_mut().unwrap();
        stream.last_down = stream.last_down.max(arrival);
        let arrival = stream.last_down;
        self.at(arrival, move |w| {
            if w.on_stream(session).is_some() {
                w.hear(id, notice);
            }
        });
    }

    fn hear(&mut self, id: usize, notice: Notice) {
        match notice {
            Notice::Delivery(delivery) => self.handle(id, Delivery::decode(delivery).unwrap()),
            // A handler that has timed out runs on, and answers late.
            Notice::Revoked(lease, reason)
                if reason == Revocation::TimedOut
                    && self.workers[id].leases.get(&lease) == Some(&None) => {}
            Notice::Revoked(lease, reason) => {
                let verdict = self.workers[id].leases.remove(&lease).flatten();
                if reason == Revocation::TimedOut && verdict.is_some() {
                    let outcomes = vec![Outcome { lease, verdict }];
                    self.speak(
                        id,
                        WorkRequest {
                            outcomes,
                            ..WorkRequest::default()
                        },
                    );
                }
            }
            Notice::Recorded(lease) => drop(self.workers[id].leases.remove(&lease)),
            Notice::Limit(_) | Notice::End(_) => panic!("a stream that is in use was ended"),
        }
    }

    fn handle(&mut self, id: usize, delivery: Delivery) {
        let (worker, lease) = (&mut self.workers[id], delivery.lease.clone());
        assert!(
            delivery.encoded_len() < worker.terms.max_frame_bytes,
            "above the frame limit"
        );
        worker.leases.insert(lease.clone(), None);
        let nature = self.checker.published(&delivery).nature;
        if nature == Nature::KillsWorker {
            return self.within(30, move |w| w.kill_worker(id));
        }
        let delay = self
            .rng
            .choice([None, None, Some(0), Some(40), Some(3000), Some(35_000)]);
        let delay = delay
            .unwrap()
            .map(|millis| duration_to_proto(Duration::from_millis(millis)));
        let reason = String::new();
        let verdict = match self.rng.u32(..100) {
            _ if nature == Nature::AlwaysFails => Verdict::Nak(Nak { delay, reason }),
            0..12 => Verdict::Nak(Nak { delay, reason }),
            12..20 => Verdict::Defer(Defer {
                delay,
                reason,
                scope: self.rng.choice([0, 0, 0, 1, 2, 3]).unwrap(),
            }),
            20..23 => Verdict::Terminate(Terminate { reason }),
            _ => Verdict::Ack(Ack {}),
        };
        let millis = self
            .rng
            .choice([2, 2, 2, 50, 50, 50, 800, 3 * TIMEOUT.as_millis() as u64]);
        let (verdict, millis) = match self.steady_millis {
            Some(steady) => (Verdict::Ack(Ack {}), Some(steady)),
            None => (verdict, millis),
        };
        if self.rng.u32(..4) == 0 {
            let progress = vec![Progress {
                lease: lease.clone(),
            }];
            self.within(1500, move |w| {
                w.speak(
                    id,
                    WorkRequest {
                        progress,
                        ..WorkRequest::default()
                    },
                )
            });
        }
        self.within(millis.unwrap(), move |w| {
            let verdict = Some(verdict);
            if let Some(answer) = w.workers[id].leases.get_mut(&lease) {
                answer.clone_from(&verdict);
            }
            // It answers even for a lease that it has been told is no longer its own.
            let outcomes = vec![Outcome { lease, verdict }];
            w.speak(
                id,
                WorkRequest {
                    outcomes,
                    ..WorkRequest::default()
                },
            );
        });
    }
}
