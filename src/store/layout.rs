//! What a reader of one of our own streams has to know first: under which subjects the stream keeps
//! its records, and from which place on they exist.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    config::MAX_SUBSCRIPTIONS,
    ledger,
    nats::{
        Error, Link, StreamInfo,
        streams::{Get, OWN_STREAM},
    },
    proto::store::Floor,
};

/// The last token of the floor's subject.
pub(crate) const FLOOR: &str = "floor";
/// How long a layout is used before it is read again.
pub(crate) const KEPT_FOR: Duration = Duration::from_secs(1);

pub(crate) struct Layout {
    /// The tokens that all of its subjects start with.
    pub root: String,
    /// With its place.
    pub floor: Option<(u64, Floor)>,
    read_at: Instant,
}

impl Layout {
    /// Fails if the stream is someone else's that has the same name.
    pub async fn read(link: &Link, info: &StreamInfo, has_floor: bool) -> Result<Self, Error> {
        let (config, read_at) = (&info.config, Instant::now());
        let root = (config.subjects.first())
            .and_then(|subject| subject.strip_suffix(".>"))
            .filter(|_| config.description.starts_with(OWN_STREAM));
        let foreign = || Error::Other(format!("stream {} is not Ackgate's own", config.name));
        let root = root.ok_or_else(foreign)?.to_owned();
        let mut floor = None;
        if has_floor
            && let Some(raw) =
                (link.get(&config.name, Get::Last(&format!("{root}.{FLOOR}")))).await?
        {
            let unreadable = |why| Error::unreadable(&config.name, raw.sequence, why);
            floor = Some((
                raw.sequence,
                ledger::decode(&raw.payload).map_err(unreadable)?,
            ));
        }
        Ok(Self {
            root,
            floor,
            read_at,
        })
    }

    pub fn is_fresh(&self) -> bool {
        self.read_at.elapsed() < KEPT_FOR
    }

    pub fn subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.root)
    }

    pub fn first_place(&self) -> u64 {
        self.floor.map_or(0, |(_, floor)| floor.floor)
    }
}

/// What all users of one stream in this process share, by the stream's name.
#[derive(Default)]
pub(crate) struct PerStream<T>(DashMap<String, Arc<T>>);

impl<T: Default> PerStream<T> {
    pub fn of(&self, stream: &str) -> Arc<T> {
        if self.0.len() > 2 * MAX_SUBSCRIPTIONS {
            self.0.retain(|_, shared| Arc::strong_count(shared) > 1);
        }
        self.0.entry(stream.to_owned()).or_default().clone()
    }
}

pub(crate) type CachedLayout = Mutex<Option<Arc<Layout>>>;
