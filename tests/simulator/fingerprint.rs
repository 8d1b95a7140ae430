//! A hash of all that the engines of a run did, and when. A change that is meant to keep the
//! engine's behaviour must keep this hash.

use std::hash::{Hash, Hasher};

use ackgate::{
    engine::{Action, Notice, RepairRequest, Revocation},
    ledger::Request,
    model::Time,
    translate,
};
use prost::Message;
use siphasher::sip::SipHasher13;

#[derive(Default)]
pub struct Fingerprint(SipHasher13);

impl Fingerprint {
    pub fn value(&self) -> u64 {
        self.0.finish()
    }

    pub fn add(&mut self, item: impl Hash) {
        item.hash(&mut self.0);
    }

    /// What is stored or sent counts byte for byte.
    pub fn add_action(&mut self, now: Time, gateway: usize, action: &Action) {
        self.add((now.0, gateway));
        match action {
            Action::Ledger(Request::Append { after, record }) => self.add((after, record)),
            Action::Tell(session, Notice::Delivery(delivery)) => self.add((session, delivery)),
            Action::Tell(session, Notice::Revoked(lease, reason)) => {
                self.add((session, lease, *reason == Revocation::TimedOut));
            }
            Action::StoreLetter(new) => {
                let letter = new.letter.encode_to_vec();
                self.add((new.position, letter, new.body.is_some(), new.orphaned));
            }
            Action::Repair(number, RepairRequest::Report { page, messages }) => {
                self.add((number, page));
                for open in messages {
                    self.add((open.admission.encode_to_vec(), open.state.encode_to_vec()));
                }
            }
            Action::Observe(attempt) => {
                self.add((translate::outcome_name(attempt.outcome), attempt.sent.0))
            }
            other => self.add(format!("{other:?}")),
        }
    }
}
