//! Ledgers on which an owner once overflowed, or left a message open for good.

use ackgate::proto::store::*;
use prost::Message;

use super::{Stream, is_refused_or_usable, policy};

const IN_REPAIR: Position = Position::new(1, 1).in_repair(1);

/// Loads and runs a ledger with one message open in one repair, as `change` leaves it.
fn is_accepted(change: impl FnOnce(&mut LedgerRecord)) -> bool {
    let mut record = LedgerRecord {
        format: 1,
        kind: RecordKind::Change.into(),
        books: Some(Books::default()),
        admitted: vec![admission(IN_REPAIR)],
        repairs: vec![RepairProgress {
            number: 1,
            books: Some(RepairBooks {
                matched: 1,
                ..RepairBooks::default()
            }),
            ..RepairProgress::default()
        }],
        ..LedgerRecord::default()
    };
    change(&mut record);
    let stream = Stream([(1, record.encode_to_vec())].into());
    is_refused_or_usable(&stream, policy()).is_ok()
}

fn admission(position: Position) -> Admission {
    Admission {
        position: Some(position),
        ..Admission::default()
    }
}

fn standing(record: &mut LedgerRecord) -> &mut Standing {
    record.standings = vec![StandingChange {
        position: Some(IN_REPAIR),
        standing: None,
    }];
    record.standings[0].standing.get_or_insert_default()
}

fn repair_books(record: &mut LedgerRecord) -> &mut RepairBooks {
    record.repairs[0].books.get_or_insert_default()
}

#[test]
fn the_ledger_that_the_others_change_is_accepted() {
    assert!(is_accepted(|_| {}));
}

#[test]
fn a_repair_that_has_ended_more_than_it_matched_is_refused() {
    assert!(!is_accepted(|record| repair_books(record).stale = 2));
}

#[test]
fn a_repair_that_counts_a_message_which_is_not_open_is_refused() {
    assert!(!is_accepted(|record| record.admitted.clear()));
}

#[test]
fn a_message_without_its_repair_is_refused() {
    assert!(!is_accepted(|record| record.repairs.clear()));
}

#[test]
fn a_repair_with_the_number_of_live_traffic_is_refused() {
    assert!(!is_accepted(|record| {
        record.admitted = vec![admission(IN_REPAIR.in_stream())];
        record.repairs[0].number = 0;
    }));
}

#[test]
fn a_row_on_a_page_that_was_never_begun_is_refused() {
    assert!(!is_accepted(|record| {
        let standing = standing(record);
        standing.set_result(RepairResult::Succeeded);
        standing.filing = true;
    }));
}

#[test]
fn a_row_for_a_message_that_has_not_ended_is_refused() {
    assert!(!is_accepted(|record| {
        record
            .admitted
            .push(admission(Position::new(2, 1).in_repair(1)));
        repair_books(record).matched = 2;
        record.repairs[0].pages = 1;
        standing(record).filing = true;
    }));
}

#[test]
fn a_count_that_would_overflow_is_refused() {
    assert!(!is_accepted(|record| {
        record.admitted.push(admission(Position::new(2, 1)));
        let books = record.books.get_or_insert_default();
        (books.succeeded, books.duplicate) = (u64::MAX, u64::MAX);
    }));
}

#[test]
fn a_mark_that_would_overflow_is_refused() {
    assert!(!is_accepted(|record| {
        record.books.get_or_insert_default().mark = Some(Position::new(u64::MAX, 1));
    }));
}

#[test]
fn a_range_that_would_overflow_is_refused() {
    assert!(!is_accepted(|record| record.repairs[0].last = u64::MAX));
}

#[test]
fn a_count_of_losses_stops_at_its_limit() {
    assert!(is_accepted(
        |record| standing(record).losses_alone = u32::MAX
    ));
}
