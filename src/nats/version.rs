//! Which servers Ackgate can work with.

/// A ledger record must hold one message's changes beside a useful batch.
const MIN_PAYLOAD: usize = 32 << 10;

/// A server that Ackgate cannot work with.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("nats-server {0} is too old: Ackgate needs 2.10 or later")]
    Version(String),
    #[error("nats-server's max_payload is {0} bytes: Ackgate needs at least 32 KiB")]
    MaxPayload(usize),
}

/// Whether a server is older than this major and minor version. One that cannot be read is.
pub fn is_before(version: &str, other: (u32, u32)) -> bool {
    let mut numbers = version
        .trim_start_matches('v')
        .split('.')
        .map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) => (major, minor) < other,
        _ => true,
    }
}

pub fn check_version(version: &str) -> Result<(), Unfit> {
    match is_before(version, (2, 10)) {
        true => Err(Unfit::Version(version.to_owned())),
        false => Ok(()),
    }
}

pub(super) fn check_server(server: &async_nats::ServerInfo) -> Result<(), Unfit> {
    check_version(&server.version)?;
    match server.max_payload {
        ..MIN_PAYLOAD => Err(Unfit::MaxPayload(server.max_payload)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_are_compared_as_numbers() {
        let fit = |version| super::check_version(version).is_ok();
        assert!(fit("2.10.0") && fit("v2.15.3") && fit("3.0.0-beta"));
        assert!(!fit("2.9.25") && !fit("1.11.0") && !fit(""));
    }
}
