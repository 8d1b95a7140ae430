//! What a reader has to know first about a stream of records: under which subjects the stream keeps
//! its records, and from which place on they exist.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use super::format;
use crate::{
    nats::{Error, Get, Link, StreamInfo},
    proto::store::Floor,
};

/// The last token of the floor's subject.
pub const FLOOR: &str = "floor";
/// How long a layout is used before it is read again.
pub const LAYOUT_KEPT_FOR: Duration = Duration::from_secs(1);

pub struct Layout {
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
            .filter(|_| config.is_own());
        let foreign = || Error::Other(format!("stream {} is not Ackgate's own", config.name));
        let root = root.ok_or_else(foreign)?.to_owned();
        let mut floor = None;
        if has_floor
            && let Some(raw) =
                (link.get(&config.name, Get::Last(&format!("{root}.{FLOOR}")))).await?
        {
            floor = Some((raw.sequence, format::decode(&config.name, &raw)?));
        }
        Ok(Self {
            root,
            floor,
            read_at,
        })
    }

    pub fn is_fresh(&self) -> bool {
        self.read_at.elapsed() < LAYOUT_KEPT_FOR
    }

    pub fn subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.root)
    }

    pub fn first_place(&self) -> u64 {
        self.floor.map_or(0, |(_, floor)| floor.floor)
    }
}

/// All users of one stream in this process share it.
pub type CachedLayout = Mutex<Option<Arc<Layout>>>;
