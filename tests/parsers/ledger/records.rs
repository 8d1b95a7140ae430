//! Makes ledgers that are nearly right. Their few ids, keys and positions meet often.

// So that a new field of a record needs no change here.
#![allow(clippy::needless_update)]

use std::collections::BTreeSet;

use ackgate::proto::store::*;
use prost::Message;

use super::{NOW, Stream};
use crate::input::Input;

const REPAIRS: [u64; 2] = [1, 2];
const SECOND: u64 = 1_000_000_000;

pub fn stream(input: &mut Input) -> Stream {
    use RecordKind::{Change, SnapshotBegin, SnapshotEnd, SnapshotPart};

    let (mut sequence, kinds): (u64, &[RecordKind]) = input.pick(&[
        (1, &[Change][..]),
        (1, &[Change, Change]),
        (1, &[Change, Change, Change]),
        (1, &[Change, SnapshotBegin, Change, SnapshotEnd]),
        (7, &[SnapshotBegin, SnapshotPart, Change, SnapshotEnd]),
        (7, &[Change, SnapshotBegin, SnapshotEnd, Change]),
    ]);
    let (mut stream, mut open) = (Stream::default(), BTreeSet::new());
    for &kind in kinds {
        let mut record = record(input, &mut open);
        record.kind = or_any(input, kind as u64) as i32;
        let mut bytes = record.encode_to_vec();
        if input.one_in(4) {
            bytes = input.damage(bytes);
        }
        stream.0.insert(sequence, bytes);
        sequence += 1 + u64::from(input.one_in(32));
    }
    stream
}

/// Nearly always `sound`.
fn or_any(input: &mut Input, sound: u64) -> u64 {
    if input.one_in(64) {
        input.number()
    } else {
        sound
    }
}

fn small(input: &mut Input, limit: usize) -> u64 {
    let sound = input.below(limit) as u64;
    or_any(input, sound)
}

fn time(input: &mut Input) -> u64 {
    let sound = input.pick(&[0, NOW.0 - SECOND, NOW.0 + SECOND]);
    or_any(input, sound)
}

fn word(input: &mut Input) -> String {
    input.pick(&["a", "b", "c", ""]).to_owned()
}

fn hash(input: &mut Input) -> Vec<u8> {
    vec![input.below(8) as u8; 16]
}

fn position(input: &mut Input) -> Position {
    let repair = input.pick(&[0, 0, REPAIRS[0], REPAIRS[1]]);
    let (sequence, time) = (small(input, 5), or_any(input, NOW.0 - SECOND));
    Position::new(sequence, time).in_repair(or_any(input, repair))
}

/// `open` is what the records so far have left open.
fn record(input: &mut Input, open: &mut BTreeSet<Position>) -> LedgerRecord {
    let (closed, admitted) = (input.list(2, position), input.list(4, admission));
    open.retain(|position| !closed.contains(position));
    open.extend(admitted.iter().filter_map(|admission| admission.position));
    let standings = open.iter().filter_map(|&position| {
        input.maybe(|input| StandingChange {
            position: Some(position),
            standing: Some(standing(input, position)),
        })
    });
    let standings = standings.collect();
    let open_in = |number| open.range(Position::of_repairs(number, number)).count() as u64;
    LedgerRecord {
        format: or_any(input, 1) as u32,
        epoch: small(input, 3),
        forget_ids: input.one_in(8),
        forget_versions: input.one_in(8),
        forget_keys: input.list(1, hash).concat(),
        settings: input.maybe(|input| Settings {
            stream: if input.one_in(32) { "T" } else { "S" }.into(),
            subjects: input.list(1, word),
            hash_key0: small(input, 2),
            ..Default::default()
        }),
        books: input.maybe(books),
        recent: input.list(3, |input| position(input).in_stream()),
        recent_up_to: input.one_in(8).then(|| small(input, 5)),
        closed,
        admitted,
        standings,
        done: input.list(2, |input| DoneIds {
            second: (time(input) / SECOND) as u32,
            hashes: input.list(4, hash).concat(),
        }),
        versions: (input.list(3, |input| [hash(input), vec![input.byte(); 12]].concat())).concat(),
        repairs: REPAIRS
            .map(|number| repair(input, number, open_in(number)))
            .into(),
        retired_repairs: Vec::from_iter(input.one_in(16).then(|| input.pick(&REPAIRS))),
        ..Default::default()
    }
}

fn books(input: &mut Input) -> Books {
    Books {
        mark: input.maybe(|input| Position::new(small(input, 5), time(input))),
        received: small(input, 9),
        succeeded: small(input, 3),
        duplicate: small(input, 3),
        stale: small(input, 3),
        dead: small(input, 3),
        expired: small(input, 3),
        unreadable: input.list(2, |input| small(input, 5)),
        stamp: small(input, 3),
        former_stamp: small(input, 3),
        repeated_spans: input.list(2, |input| Span {
            after: small(input, 5),
            last: small(input, 5),
        }),
        exempt_up_to: small(input, 5),
        lag_accepted_up_to: small(input, 5),
        ..Default::default()
    }
}

fn admission(input: &mut Input) -> Admission {
    Admission {
        position: Some(position(input)),
        id: word(input),
        key: input.maybe(word),
        version: input.maybe(|input| small(input, 3)),
        size: small(input, 9) as u32,
        consumer_sequence: small(input, 5),
        ..Default::default()
    }
}

fn standing(input: &mut Input, position: Position) -> Standing {
    let has_ended = input.one_in(if position.is_live() { 32 } else { 3 });
    Standing {
        lease: input.one_in(3).then(|| Lease {
            run: small(input, 2),
            number: small(input, 8),
            worker_id: word(input),
            grace_millis: (small(input, 3) as u32).saturating_mul(1500),
            ..Default::default()
        }),
        attempts: small(input, 3) as u32,
        defers: small(input, 2) as u32,
        due: time(input),
        losses: small(input, 3) as u32,
        losses_alone: small(input, 2) as u32,
        group: small(input, 2) as u32,
        failures: input.list(1, |_| Failure::default()),
        doom: input.one_in(6).then(|| Doom {
            cause: small(input, 10) as i32,
            ..Default::default()
        }),
        orphaned: input.one_in(8),
        result: if has_ended { small(input, 8) as i32 } else { 0 },
        filing: input.one_in(if has_ended { 2 } else { 64 }),
        ..Default::default()
    }
}

fn repair(input: &mut Input, number: u64, open: u64) -> RepairProgress {
    let (succeeded, passed_over) = (small(input, 3), small(input, 3));
    let matched = open.wrapping_add(succeeded).wrapping_add(passed_over);
    RepairProgress {
        number: or_any(input, number),
        force: input.one_in(2),
        include_stale: input.one_in(4),
        rate: input.pick(&[0.0, 10.0, -1.0, 1e-300, f64::INFINITY, f64::NAN]),
        next: small(input, 4),
        last: small(input, 4),
        most: small(input, 9),
        cancelled: input.one_in(8),
        books: Some(RepairBooks {
            matched: or_any(input, matched),
            succeeded,
            passed_over,
            stale: or_any(input, 0),
            ..Default::default()
        }),
        pages: small(input, 16),
        ..Default::default()
    }
}
