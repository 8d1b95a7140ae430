//! Warns of a message that is delayed for longer than its stream keeps it.
//!
//! Only delayed messages cost anything: one request to JetStream for each stream, now and then.

use std::time::Duration;

use dashmap::DashMap;
use tokio::time::{Instant, timeout};

use crate::{
    config::format_duration,
    model::{NOT_BEFORE_HEADER, Time},
    nats::{Link, Outbound},
};

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// A warning is not worth holding up a publisher for longer.
const ASK_WITHIN: Duration = Duration::from_millis(500);
const MAX_STREAMS: usize = 1000;

/// When a message's embargo ends, if it has one.
pub fn not_before(message: &Outbound) -> Option<Time> {
    let mut headers = message.headers.iter();
    let header = headers.find(|header| header.name.eq_ignore_ascii_case(NOT_BEFORE_HEADER))?;
    Time::parse(&header.value)
}

/// The `max_age` of streams, by name. `None` if a stream has none, or has not answered.
#[derive(Default)]
pub struct MaxAges(DashMap<String, (Instant, Option<Duration>)>);

impl MaxAges {
    /// For a message that `stream` has stored at `now`, and that may not run before `due`.
    pub async fn warning(&self, link: &Link, stream: &str, now: Time, due: Time) -> Option<String> {
        let max_age = self.of(link, stream).await?;
        (due > now + max_age).then(|| {
            format!(
                "its delay is longer than the max_age of stream {stream} ({}), so it can expire \
                 before it is due; shorten the delay, or raise max_age",
                format_duration(max_age)
            )
        })
    }

    async fn of(&self, link: &Link, stream: &str) -> Option<Duration> {
        if let Some((asked, max_age)) = self.0.get(stream).map(|known| *known)
            && asked.elapsed() < ASK_AGAIN_AFTER
        {
            return max_age;
        }
        let max_age = match timeout(ASK_WITHIN, link.stream_info(stream)).await {
            Ok(Ok(Some(info))) => Some(Duration::from_nanos(info.config.max_age)),
            _ => None,
        };
        let max_age = max_age.filter(|max_age| !max_age.is_zero());
        if self.0.len() >= MAX_STREAMS {
            self.0.clear();
        }
        self.0.insert(stream.to_owned(), (Instant::now(), max_age));
        max_age
    }
}
