//! Creates Ackgate's own streams, with as many replicas as their contents need.

use crate::nats::{Error, ErrorCode, Link, StreamConfig};

/// Creates a stream that must survive what its source does. It gets `nats.replicas` replicas, else
/// as many as `source` has, else three on a cluster. Succeeds also if the stream exists.
pub(super) async fn create_own_stream(
    link: &Link,
    mut config: StreamConfig,
    source: Option<&str>,
) -> Result<(), Error> {
    let registry = link.names.bucket_stream();
    if config.name != registry && link.stream_info(&registry).await?.is_none() {
        let why = "nothing is made while the registry is missing, so that a backup can be restored";
        return Err(Error::other(why));
    }
    let mut replicas = link.settings.replicas;
    if let (None, Some(source)) = (replicas, source) {
        let info = link.stream_info(source).await?;
        replicas = info.map(|info| info.config.num_replicas);
    }
    config.num_replicas = replicas.unwrap_or(3);
    match link.create_stream(&config).await {
        Err(error) if replicas.is_none() && error.is(ErrorCode::NOT_CLUSTERED) => {
            config.num_replicas = 1;
            link.create_stream(&config).await
        }
        result => result,
    }
}

/// Runs `write`, and again if its stream had to be made first.
pub(super) async fn or_create<T, F>(
    create: impl Future<Output = Result<(), Error>>,
    write: impl Fn() -> F,
) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    match write().await {
        Err(Error::NoResponders | Error::TimedOut) => create.await?,
        result => return result,
    }
    write().await
}
