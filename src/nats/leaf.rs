//! Reads a source stream that is behind a leaf link.
//!
//! The reply to a read is in base64, and one above `max_payload` closes the link for everybody. A
//! delivery always fits. So a consumer first finds out how far the messages are small, and only
//! those are read. A large one is taken as it is delivered.

use tokio::sync::OnceCell;

use super::{Error, ErrorCode, Get, Link, Raw, Reader, Stretch, raw};

/// The connection for those deliveries, since one that cannot be parsed breaks it.
#[derive(Default)]
struct Side(OnceCell<Link>);

impl Link {
    /// As `read_on`, for a limits or an interest stream that reaches `last`.
    pub(super) async fn read_across_leaf(
        &self,
        stream: &str,
        filter: &str,
        next: u64,
        last: u64,
        limit: usize,
    ) -> Result<Stretch<Raw>, Error> {
        let filters = Vec::from_iter((filter != ">").then(|| filter.to_owned()));
        let mut reader =
            match Reader::open_at(&self.side().await?, stream, &filters, next.max(1)).await {
                // Small messages must not become unreadable because there is no room for a consumer.
                Err(error) if error.is(ErrorCode::TOO_MANY_CONSUMERS) => {
                    return self.read_on(stream, filter, next, last, limit).await;
                }
                reader => reader?,
            };
        let found = if reader.pending == 0 {
            // A consumer may lag, so the stream's leader has to agree.
            self.get(stream, Get::From(next.max(1), filter)).await?
        } else {
            match reader.pass_small(limit, self.readable_bytes()).await {
                Ok(Some(small)) => {
                    return self
                        .read_on(stream, filter, next, last.min(small), limit)
                        .await;
                }
                Ok(None) => {
                    let (position, message) = reader.next_of(1).await?.ok_or(Error::TimedOut)?;
                    Some(raw::as_stored(message, position))
                }
                // A small message has broken the connection, so the first is small too.
                Err(_) if reader.has_delivered().await? => {
                    self.get(stream, Get::From(next.max(1), filter)).await?
                }
                Err(error) => return Err(error),
            }
        };
        Ok(match found.filter(|raw| raw.sequence <= last) {
            Some(raw) => Stretch {
                next: raw.sequence + 1,
                items: vec![(raw.sequence, raw)],
            },
            None => Stretch::end(last),
        })
    }

    async fn side(&self) -> Result<Link, Error> {
        let side = self
            .per_stream
            .of::<Side>(self.api_prefix().unwrap_or_default());
        let link = side
            .0
            .get_or_try_init(|| self.open_detached("ackgate reader"))
            .await?;
        link.connected(super::requests::API_TIMEOUT).await?;
        Ok(link.clone())
    }
}
