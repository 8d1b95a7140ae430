//! How the errors of the layers below reach a caller.

use crate::{
    cluster::RegistryError,
    nats,
    service::{Error, Kind, Miss},
    translate::{BlockedBy, Blocker},
};

fn seen(error: impl Into<Error>) -> (Kind, String) {
    let error = error.into();
    (error.kind(), error.to_string())
}

#[test]
fn only_a_fault_of_nats_that_may_pass_is_worth_another_call() {
    assert_eq!(seen(nats::Error::TimedOut).0, Kind::Unavailable);
    assert_eq!(seen(nats::Error::Disconnected).0, Kind::Unavailable);
    assert_eq!(
        seen(nats::Error::Other("why".into())),
        (Kind::Refused, "why".into())
    );
}

#[test]
fn the_registry_keeps_its_reasons() {
    assert_eq!(
        seen(RegistryError::Refused("why".into())),
        (Kind::Refused, "why".into())
    );
    assert_eq!(
        seen(RegistryError::Forbidden("why".into())),
        (Kind::Denied, "why".into())
    );
    assert_eq!(
        seen(RegistryError::Nats(nats::Error::TimedOut)).0,
        Kind::Unavailable
    );
}

#[test]
fn a_name_from_a_request_is_cut_and_made_printable() {
    let (kind, message) = seen(RegistryError::NotFound("\x1b[2J".repeat(1000)));
    assert_eq!(kind, Kind::NotFound);
    assert!(
        message.len() < 150 && !message.contains('\x1b'),
        "{message}"
    );
}

#[test]
fn a_missing_owner_is_unavailable_with_the_reason_that_status_gives() {
    let halted = Miss::NoOwner(Some(Blocker::new(BlockedBy::LedgerLost, "why")));
    assert_eq!(seen(halted), (Kind::Unavailable, "why".into()));
    assert_eq!(seen(Miss::NoOwner(None)).0, Kind::Unavailable);
}
