use super::*;
use crate::{
    engine::{
        commit::Effect,
        context::Base,
        io::{Action, RepairRequest, Reply},
        scheduler::Scheduler,
        testing::*,
    },
    ledger::Open,
    proto::store::{Admission, Cause, RepairProgress, RepairResult},
};

/// So many dead messages, whose deaths are committed.
fn dead(messages: usize) -> (Base, Scheduler, DeadLetters) {
    let (mut base, mut scheduler) = (base(|_| {}), Scheduler::new(START, 1 << 20));
    let mut letters = DeadLetters::default();
    for _ in 0..messages {
        let position = admit(&mut base, &mut scheduler, "a");
        scheduler.dead_letter(&mut base.context(), position, Cause::Skipped, "");
    }
    for effect in commit(&mut base) {
        let Effect::StoreLetter(position) = effect else {
            panic!("{effect:?}")
        };
        letters.enqueue(position);
    }
    (base, scheduler, letters)
}

/// The sequences of the letters that are sent off to be stored now.
fn sent(base: &mut Base, scheduler: &Scheduler, letters: &mut DeadLetters) -> Vec<u64> {
    letters.poll(&mut base.context(), scheduler.table());
    letters.check_invariants(scheduler.table(), &base.commit);
    let sequence = |action| match action {
        Action::StoreLetter(new) => new.position.sequence,
        other => panic!("{other:?}"),
    };
    actions(base).into_iter().map(sequence).collect()
}

#[test]
fn a_dead_message_stays_open_until_its_letter_is_stored_and_is_terminated_after_that() {
    let (mut base, mut scheduler, mut letters) = dead(1);
    assert_eq!(sent(&mut base, &scheduler, &mut letters), [1]);
    letters.on_stored(
        &mut base.context(),
        &mut scheduler,
        at(1),
        Err("full".into()),
    );
    assert_eq!(
        (base.ledger.state().open.len(), letters.trouble()),
        (1, Some("full"))
    );
    assert_eq!(sent(&mut base, &scheduler, &mut letters), [0; 0]);

    base.now = letters.next_wake(START);
    assert_eq!(sent(&mut base, &scheduler, &mut letters), [1]);
    letters.on_stored(&mut base.context(), &mut scheduler, at(1), Ok(()));
    assert_eq!(
        (base.ledger.state().counts.dead, letters.trouble()),
        (1, None)
    );
    assert!(base.context().next_effect().is_none());
    assert!(matches!(
        commit(&mut base)[0],
        Effect::Settle(_, Reply::Term)
    ));
}

#[test]
fn only_so_many_letters_are_stored_at_once() {
    let (mut base, mut scheduler, mut letters) = dead(40);
    assert_eq!(sent(&mut base, &scheduler, &mut letters).len(), 32);
    letters.on_stored(&mut base.context(), &mut scheduler, at(7), Ok(()));
    assert_eq!(sent(&mut base, &scheduler, &mut letters), [33]);
}

#[test]
fn a_row_that_its_stored_page_lacks_goes_on_the_next_page() {
    let (mut base, mut scheduler) = (base(|_| {}), Scheduler::new(START, 1 << 20));
    base.ledger.start_repair(RepairProgress {
        number: 7,
        last: 2,
        ..Default::default()
    });
    let [first, second] = [1, 2].map(|sequence| {
        let position = at(sequence).in_repair(7);
        let admission = Admission {
            position: Some(position),
            ..Admission::default()
        };
        base.ledger.admit_to_repair(
            position,
            Open {
                admission,
                ..Open::default()
            },
            sequence + 1,
        );
        scheduler.open(&mut base.context(), position, message(sequence, ""));
        scheduler.pass_over(&mut base.context(), position, "");
        position
    });
    let (mut report, mut stored) = (Report::new(7), Vec::new());
    for position in [first, second] {
        report.poll(&mut base.context(), &mut scheduler);
        if let [Effect::Act(Action::Repair(7, RepairRequest::Report { page, messages }))] =
            &commit(&mut base)[..]
        {
            stored.push((*page, messages.len()));
        }
        report.on_answered();
        let results = vec![(position, RepairResult::PassedOver)];
        report.on_page_stored(&mut base.context(), &mut scheduler, results);
    }
    assert_eq!(stored, [(1, 2), (2, 1)]);
    report.poll(&mut base.context(), &mut scheduler);
    let [Effect::Act(Action::Repair(7, RepairRequest::Finish(end)))] = &commit(&mut base)[..]
    else {
        panic!("the repair's end is not stored");
    };
    assert_eq!(end.books.unwrap().passed_over, 2);
}
