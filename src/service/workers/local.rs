//! Attaches a worker to a subscription that this replica owns.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::opening::Opening;
use crate::{
    engine::Farewell,
    proto::api::WorkResponse,
    service::{
        error::{Error, Exhausted, Unavailable},
        peers::{Frames, Miss},
    },
    subscription::{Attachment, Handle, Inbox, Parting},
};

/// The first of the frames is `ready`.
pub async fn attach(handle: Handle, opening: &Opening) -> Result<(Attachment, Frames), Miss> {
    let ready = WorkResponse {
        ready: Some(opening.ready(handle.policy().max_in_flight)),
        ..WorkResponse::default()
    };
    let (attachment, inbox) = handle.attach(opening.terms.clone()).await?;
    let quiet = opening.heartbeat.map(|interval| interval.mul_f32(0.75));
    let frames = stream::try_unfold(inbox, move |inbox| next_frame(inbox, quiet));
    Ok((attachment, stream::iter([Ok(ready)]).chain(frames).boxed()))
}

/// Gives an empty frame as a heartbeat, if nothing has come for as long as `quiet`.
async fn next_frame(
    mut inbox: Inbox,
    quiet: Option<Duration>,
) -> Result<Option<(WorkResponse, Inbox)>, Error> {
    let next = match quiet {
        Some(quiet) => timeout(quiet, inbox.next())
            .await
            .unwrap_or(Ok(WorkResponse::default())),
        None => inbox.next().await,
    };
    match next {
        Ok(frame) => Ok(Some((frame, inbox))),
        Err(Parting::Said(Farewell::Left)) => Ok(None),
        Err(Parting::Said(Farewell::Replaced)) => Err(Error::Replaced),
        Err(Parting::NotReading) => Err(Exhausted::UnreadFrames.into()),
        Err(Parting::OwnerGone) => Err(Unavailable::OwnerGone.into()),
    }
}
