//! Fits streams to their account: to a tier that it has, and to a size where it demands one.

use tokio::sync::Mutex;

use super::{Error, ErrorCode, Link, StreamConfig};

/// The least `max_bytes` that a stream is given.
pub const SMALLEST_STREAM: u64 = 64 << 10;
/// The numbers of replicas that are tried, in order, where the first choice is not to be had.
pub const REPLICA_CHOICES: [u8; 5] = [3, 1, 5, 2, 4];

/// Held while a stream grows, so that the writes that found it full make it grow once.
#[derive(Default)]
struct Growing(Mutex<()>);

impl Link {
    /// Creates a stream. With `any_replicas`, it takes another number where its own is not to be
    /// had. `size` gives it a `max_bytes` if one is demanded, which is halved until it fits.
    pub async fn create_fitting(
        &self,
        mut config: StreamConfig,
        any_replicas: bool,
        size: impl Fn(&mut StreamConfig),
    ) -> Result<(), Error> {
        use ErrorCode as Code;
        let first = config.num_replicas;
        let mut others = REPLICA_CHOICES
            .into_iter()
            .filter(|&other| any_replicas && other != first);
        let mut is_sized_here = false;
        loop {
            let Err(error) = self.create_stream(&config).await else {
                return Ok(());
            };
            if error.is(Code::NO_TIER) || error.is(Code::NOT_CLUSTERED) {
                config.num_replicas = others.next().ok_or(error)?;
            } else if error.is(Code::MAX_BYTES_REQUIRED) && !is_sized_here {
                // `size` goes by the quota, which may not have been read yet.
                if let Ok(account) = self.account().await {
                    self.site.reserve.set_account(Some(account));
                }
                size(&mut config);
                is_sized_here = true;
            } else if is_too_large(&error)
                && is_sized_here
                && config.max_bytes as u64 > SMALLEST_STREAM
            {
                config.max_bytes /= 2;
            } else {
                return Err(error);
            }
        }
    }

    /// Makes room for a record in a stream that grows, by doubling it if the account allows that.
    /// Returns whether it is such a stream.
    pub(super) async fn grow(&self, stream: &str, record: u64) -> Result<bool, Error> {
        let growing = self.per_stream.of::<Growing>(stream);
        let _alone = growing.0.lock().await;
        let Some(info) = self
            .stream_info(stream)
            .await?
            .filter(|info| info.config.grows())
        else {
            return Ok(false);
        };
        let state = &info.state;
        if let Some(kept) = info.config.records_kept()
            && state.messages > kept + kept / 10
        {
            self.purge_before(stream, state.first_seq + state.messages - kept)
                .await?;
            return Ok(true);
        }
        let size = info.config.max_bytes as u64;
        // Other writes may be under way.
        let needed = (state.bytes + 2 * record).saturating_sub(size);
        if needed == 0 {
            return Ok(true);
        }
        let mut more = size.max(needed);
        loop {
            // Another replica may have made it larger still.
            let raise = |config: &mut StreamConfig| {
                config.max_bytes = config.max_bytes.max((size + more) as i64)
            };
            match self.update_stream(stream, raise).await {
                Err(error) if is_too_large(&error) && more > needed => more = needed.max(more / 4),
                Err(error) if is_too_large(&error) => {
                    return Err(Error::Full(format!(
                        "stream {stream} is full, and cannot grow: {error}"
                    )));
                }
                updated => return updated.map(|()| true),
            }
        }
    }
}

fn is_too_large(error: &Error) -> bool {
    error.is_out_of_storage()
        || error.is(ErrorCode::STREAM_TOO_LARGE)
        || error.is(ErrorCode::INSUFFICIENT_MEMORY)
}
