//! Reads many given messages of a limits stream again.
//!
//! A request for one message costs the server about ten times what a delivery does. So where the
//! messages lie close together, a [`Reader`] goes through them all and drops those in between.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::{Error, Reader, Source, raw};
use crate::engine::Read;

/// Sequences that are further apart are not read in one run.
const MAX_GAP: u64 = 16;
/// A shorter run is not worth a new consumer.
const MIN_RUN: usize = 32;
/// Well before the server removes an idle consumer.
const KEPT_FOR: Duration = Duration::from_secs(5);
/// A run is given up once the messages in between have come to this much.
const MAX_WASTE: usize = 32 << 20;

/// A reader that is kept for the next run, since a backlog is read in order.
struct Place {
    reader: Reader,
    /// It has given all before this sequence.
    next: u64,
    used: Instant,
}

/// What a reader has to keep to. A message that the client cannot parse breaks its connection.
#[derive(Default)]
pub struct Bounds {
    /// The subscription's.
    pub subjects: Vec<String>,
    /// The sequences of its messages that cannot be parsed.
    pub unreadable: Vec<u64>,
}

impl Bounds {
    /// Whether one reader may go from a sequence on to another.
    fn joins(&self, from: u64, to: u64) -> bool {
        (from..=from + MAX_GAP).contains(&to)
            && !self.unreadable.iter().any(|at| (from..to).contains(at))
    }
}

pub struct Rereader {
    source: Source,
    place: Option<Place>,
}

impl Rereader {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            place: None,
        }
    }

    /// `sequences` must be in order. Returns one read for each.
    pub async fn read(&mut self, sequences: &[u64], bounds: &Bounds) -> Vec<Read> {
        let mut found: Vec<Option<Read>> = Vec::with_capacity(sequences.len());
        for run in sequences.chunk_by(|&a, &b| bounds.joins(a, b)) {
            let end = found.len() + run.len();
            if let Err(error) = self.read_run(run, bounds, &mut found).await {
                tracing::debug!(%error, "reading parked messages one by one instead");
            }
            found.resize_with(end, || None);
        }
        // A reader may lag, so only a request can tell that a message is gone.
        let source = &self.source;
        let missing = sequences
            .iter()
            .zip(&mut found)
            .filter(|(_, read)| read.is_none());
        let requests: Vec<_> = missing
            .map(|(&sequence, read)| async move { *read = Some(source.fetch(sequence).await) })
            .collect();
        stream::iter(requests)
            .buffer_unordered(source.link().window())
            .count()
            .await;
        found.into_iter().flatten().collect()
    }

    /// Adds what it finds for the first messages of the run, and maybe for all.
    async fn read_run(
        &mut self,
        run: &[u64],
        bounds: &Bounds,
        found: &mut Vec<Option<Read>>,
    ) -> Result<(), Error> {
        let (first, last) = (run[0], run[run.len() - 1]);
        let is_near =
            |place: &mut Place| bounds.joins(place.next, first) && place.used.elapsed() < KEPT_FOR;
        let (mut reader, mut next) = match self.place.take_if(is_near) {
            Some(Place { reader, next, .. }) => (reader, next),
            None if run.len() < MIN_RUN => return Ok(()),
            None => (
                Reader::open_at(
                    self.source.link(),
                    self.source.stream(),
                    &bounds.subjects,
                    first,
                )
                .await?,
                first,
            ),
        };
        let (mut wanted, mut waste) = (run.iter().peekable(), 0);
        while next <= last {
            let Some((position, message)) = reader.next_of(wanted.len()).await? else {
                return Ok(());
            };
            next = position.sequence + 1;
            while wanted
                .next_if(|&&sequence| sequence < position.sequence)
                .is_some()
            {
                found.push(None);
            }
            if wanted.next_if_eq(&&position.sequence).is_some() {
                found.push(Some(Read::Found(raw::delivered(&message, position), None)));
            } else {
                waste += message.length;
            }
            if waste > MAX_WASTE {
                return Ok(());
            }
        }
        self.place = Some(Place {
            reader,
            next,
            used: Instant::now(),
        });
        Ok(())
    }
}
