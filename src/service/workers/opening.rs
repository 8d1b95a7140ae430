//! Checks what a worker sends.

use std::time::Duration;

use crate::{
    engine::Terms,
    model::{
        text::cut,
        time::{duration_from_proto, duration_to_proto},
    },
    proto::api::{Open, Ready, WorkRequest},
    service::error::FrameError,
};

const MIN_FRAME: u32 = 256;
const MAX_NAME: usize = 128;
const MAX_LEASE: usize = 128;
const HEARTBEATS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(300));
const GRACES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(3600));

/// A worker's `open`, checked and with its defaults filled in.
pub struct Opening {
    pub heartbeat: Option<Duration>,
    pub terms: Terms,
}

/// Zero is the same as not set.
fn clamp(
    field: &'static str,
    duration: Option<prost_types::Duration>,
    (min, max): (Duration, Duration),
) -> Result<Option<Duration>, FrameError> {
    if duration.is_some_and(|d| d.seconds < 0 || d.nanos < 0) {
        return Err(FrameError::Negative(field));
    }
    let duration = duration.map(duration_from_proto).filter(|d| !d.is_zero());
    Ok(duration.map(|duration| duration.clamp(min, max)))
}

impl Opening {
    pub fn check(open: Open) -> Result<Self, FrameError> {
        let grace = clamp("reattach_grace", open.reattach_grace, GRACES)?;
        if open.worker_id.is_empty() && grace.is_some() {
            return Err(FrameError::GraceWithoutId);
        }
        if open.worker_id.len() > MAX_NAME {
            return Err(FrameError::LongWorkerId { most: MAX_NAME });
        }
        if (1..MIN_FRAME).contains(&open.max_frame_bytes) {
            return Err(FrameError::SmallFrames { least: MIN_FRAME });
        }
        for lease in &open.held_leases {
            check_lease("an entry of `held_leases`", lease)?;
        }
        let or = |value: u64, default| if value == 0 { default } else { value };
        Ok(Self {
            heartbeat: clamp("heartbeat_interval", open.heartbeat_interval, HEARTBEATS)?,
            terms: Terms {
                name: cut(&open.worker_name, MAX_NAME),
                handler_version: cut(&open.handler_version, MAX_NAME),
                max_in_flight: open.max_in_flight.unwrap_or(1),
                max_frame_bytes: or(open.max_frame_bytes.into(), 4 << 20) as usize,
                max_in_flight_bytes: or(open.max_in_flight_bytes, 64 << 20),
                want_receipts: open.want_receipts,
                want_limit_receipts: open.want_limit_receipts,
                worker_id: open.worker_id,
                grace: grace.unwrap_or_default(),
                held_leases: open.held_leases,
            },
        })
    }

    pub fn ready(&self, max_in_flight: u32) -> Ready {
        let grace = Some(self.terms.grace).filter(|grace| !grace.is_zero());
        Ready {
            gateway_version: env!("CARGO_PKG_VERSION").into(),
            max_in_flight: self.terms.max_in_flight.min(max_in_flight),
            heartbeat_interval: self.heartbeat.map(duration_to_proto),
            reattach_grace: grace.map(duration_to_proto),
            limit_receipts: self.terms.want_limit_receipts,
        }
    }
}

fn check_lease(what: &'static str, lease: &str) -> Result<(), FrameError> {
    match lease.len() {
        1..=MAX_LEASE => Ok(()),
        0 => Err(FrameError::NoLease(what)),
        _ => Err(FrameError::LongLease(what)),
    }
}

/// Removes all that is malformed from a frame, and returns the first mistake. The outcomes that
/// are left still count. The first frame's `open` must have been taken out before.
pub fn sift(frame: &mut WorkRequest) -> Option<FrameError> {
    let mut first_mistake = frame.open.take().map(|_| FrameError::SecondOpen);
    let mut keep = |checked: Result<(), FrameError>| match checked {
        Ok(()) => true,
        Err(mistake) => {
            first_mistake.get_or_insert(mistake);
            false
        }
    };
    frame
        .progress
        .retain(|progress| keep(check_lease("a `progress`", &progress.lease)));
    frame.outcomes.retain(|outcome| match outcome.verdict {
        Some(_) => keep(check_lease("an outcome", &outcome.lease)),
        None => keep(Err(FrameError::NoVerdict)),
    });
    first_mistake
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::api::{Ack, Outcome, outcome::Verdict};

    fn check(set: impl FnOnce(&mut Open)) -> Result<Opening, FrameError> {
        let mut open = Open::default();
        set(&mut open);
        Opening::check(open)
    }

    fn seconds(seconds: i64) -> Option<prost_types::Duration> {
        Some(prost_types::Duration { seconds, nanos: 0 })
    }

    #[test]
    fn an_empty_open_asks_for_one_message_at_a_time() {
        let ready = check(|_| {}).unwrap().ready(100);
        assert_eq!(ready.max_in_flight, 1);
        assert_eq!(
            (ready.heartbeat_interval, ready.reattach_grace),
            (None, None)
        );
    }

    #[test]
    fn ready_gives_the_terms_within_their_limits() {
        let opening = check(|open| {
            open.max_in_flight = Some(500);
            open.worker_id = "w".into();
            open.heartbeat_interval = seconds(9999);
            open.reattach_grace = seconds(9999);
        });
        let ready = opening.unwrap().ready(100);
        assert_eq!(ready.max_in_flight, 100);
        assert_eq!(ready.heartbeat_interval, seconds(300));
        assert_eq!(ready.reattach_grace, seconds(3600));
    }

    #[test]
    fn a_wrong_open_is_refused() {
        use FrameError::*;
        let error = |set: fn(&mut Open)| check(set).err().unwrap();
        assert_eq!(error(|o| o.reattach_grace = seconds(1)), GraceWithoutId);
        assert_eq!(
            error(|o| o.reattach_grace = seconds(-1)),
            Negative("reattach_grace")
        );
        assert_eq!(error(|o| o.max_frame_bytes = 1), SmallFrames { least: 256 });
        assert_eq!(
            error(|o| o.worker_id = "w".repeat(129)),
            LongWorkerId { most: 128 }
        );
    }

    #[test]
    fn a_malformed_outcome_does_not_spoil_the_sound_ones() {
        let outcome = |lease: &str, verdict| Outcome {
            lease: lease.into(),
            verdict,
        };
        let ack = Some(Verdict::Ack(Ack {}));
        let sound = outcome("a", ack.clone());
        let mut frame = WorkRequest {
            outcomes: vec![outcome("b", None), sound.clone(), outcome("", ack)],
            ..WorkRequest::default()
        };
        assert_eq!(sift(&mut frame), Some(FrameError::NoVerdict));
        assert_eq!(frame.outcomes, [sound]);
        assert_eq!(sift(&mut frame), None);
    }
}
