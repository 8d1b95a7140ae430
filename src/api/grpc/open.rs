//! Checks what a worker sends.

use std::time::Duration;

use tonic::Status;

use crate::{
    engine::Terms,
    model::{
        text::cut,
        time::{duration_from_proto, duration_to_proto},
    },
    proto::api::{Open, Ready, WorkRequest},
};

const MIN_FRAME: u32 = 256;
const MAX_NAME: usize = 128;
const MAX_LEASE: usize = 128;
const HEARTBEATS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(300));
const GRACES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(3600));

#[derive(Clone)]
pub(super) struct Opening {
    pub subscription: String,
    pub heartbeat: Option<Duration>,
    pub terms: Terms,
}

fn refuse<T>(mistake: impl Into<String>) -> Result<T, Status> {
    Err(Status::invalid_argument(mistake))
}

/// Zero is the same as not set.
fn clamp(
    field: &str,
    duration: Option<prost_types::Duration>,
    (min, max): (Duration, Duration),
) -> Result<Option<Duration>, Status> {
    if duration.is_some_and(|d| d.seconds < 0 || d.nanos < 0) {
        return refuse(format!("`{field}` is negative"));
    }
    let duration = duration.map(duration_from_proto).filter(|d| !d.is_zero());
    Ok(duration.map(|duration| duration.clamp(min, max)))
}

impl Opening {
    pub fn check(open: Option<Open>) -> Result<Self, Status> {
        let Some(open) = open else {
            return refuse("the first frame must have `open`");
        };
        let grace = clamp("reattach_grace", open.reattach_grace, GRACES)?;
        if open.worker_id.is_empty() && grace.is_some() {
            return refuse("`reattach_grace` needs `worker_id`");
        }
        if open.worker_id.len() > MAX_NAME {
            return refuse(format!("`worker_id` is longer than {MAX_NAME} bytes"));
        }
        if (1..MIN_FRAME).contains(&open.max_frame_bytes) {
            return refuse(format!(
                "`max_frame_bytes` must be zero, or at least {MIN_FRAME}"
            ));
        }
        for lease in &open.held_leases {
            check_lease("an entry of `held_leases`", lease)?;
        }
        let or = |value: u64, default| if value == 0 { default } else { value };
        Ok(Self {
            subscription: open.subscription,
            heartbeat: clamp("heartbeat_interval", open.heartbeat_interval, HEARTBEATS)?,
            terms: Terms {
                name: cut(&open.worker_name, MAX_NAME),
                handler_version: cut(&open.handler_version, MAX_NAME),
                max_in_flight: open.max_in_flight.unwrap_or(1),
                max_frame_bytes: or(open.max_frame_bytes.into(), 4 << 20) as usize,
                max_in_flight_bytes: or(open.max_in_flight_bytes, 64 << 20),
                want_receipts: open.want_receipts,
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
        }
    }
}

fn check_lease(what: &str, lease: &str) -> Result<(), Status> {
    match lease.len() {
        1..=MAX_LEASE => Ok(()),
        0 => refuse(format!("{what} has no `lease`; copy it from the delivery")),
        _ => refuse(format!(
            "{what} has a `lease` longer than any that a gateway grants"
        )),
    }
}

/// Names the first mistake of a frame whose `open` has been taken, and removes all that is
/// malformed. The outcomes that are left still count.
pub(super) fn sift(frame: &mut WorkRequest) -> Option<Status> {
    let again = frame
        .open
        .take()
        .map(|_| "`open` may only be in the first frame");
    let mut mistake = again.map(Status::invalid_argument);
    let mut keep = |checked: Result<(), Status>| {
        checked
            .map_err(|new| _ = mistake.get_or_insert(new))
            .is_ok()
    };
    frame
        .progress
        .retain(|progress| keep(check_lease("a `progress`", &progress.lease)));
    frame.outcomes.retain(|outcome| {
        keep(match outcome.verdict {
            Some(_) => check_lease("an outcome", &outcome.lease),
            None => refuse(
                "an outcome has no verdict; set one of `ack`, `nak`, `terminate` and `defer`",
            ),
        })
    });
    mistake
}
