//! Which secrets are valid at the moment, and whose they are.

use std::{path::Path, sync::Arc, time::Duration};

use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, watch};

use crate::config::{Secret, Token};

const READ_EVERY: Duration = Duration::from_millis(500);

/// Secrets are compared by their digests, which all have one length.
pub(super) type Digest = [u8; 32];

pub(super) fn digest(secret: &[u8]) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, secret).as_ref());
    digest
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the secret_file of token {token}, {path}: {why}")]
pub struct SecretError {
    token: String,
    path: String,
    why: String,
}

pub(super) struct Holder {
    pub token: Token,
    pub digests: watch::Sender<Vec<Digest>>,
    pub streams: Arc<Semaphore>,
}

pub struct Keyring {
    holders: Vec<Arc<Holder>>,
    /// The bound on streams where there are no tokens.
    pub(super) open_streams: Arc<Semaphore>,
}

impl Keyring {
    pub fn new(tokens: &[Token]) -> Result<Self, SecretError> {
        let holder = |token: &Token| {
            Ok(Arc::new(Holder {
                digests: watch::Sender::new(digests(token)?),
                streams: Arc::new(Semaphore::new(token.max_workers)),
                token: token.clone(),
            }))
        };
        Ok(Self {
            holders: tokens.iter().map(holder).collect::<Result<_, _>>()?,
            open_streams: Arc::new(Semaphore::new(Token::MAX_WORKERS)),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    /// Looks at every secret, whichever matches.
    pub(super) fn find(&self, digest: &Digest) -> Option<Arc<Holder>> {
        let mut found = None;
        for holder in &self.holders {
            for known in holder.digests.borrow().iter() {
                if bool::from(known.ct_eq(digest)) {
                    found = found.or(Some(holder));
                }
            }
        }
        found.cloned()
    }

    /// Follows the secret files, for ever. One that cannot be used holds no secret.
    pub(super) async fn follow(&self) {
        let mut last: Vec<_> = self
            .holders
            .iter()
            .map(|holder| holder.digests.borrow().clone())
            .collect();
        loop {
            tokio::time::sleep(READ_EVERY).await;
            for (holder, last) in self.holders.iter().zip(&mut last) {
                let read = digests(&holder.token);
                let now = read.as_deref().unwrap_or_default().to_vec();
                // A file that is being rewritten may be caught half-way, so it must read the same twice.
                if now == *last && now != *holder.digests.borrow() {
                    match &read {
                        Ok(_) => tracing::info!(
                            token = holder.token.name,
                            secrets = now.len(),
                            "a token's secrets have changed"
                        ),
                        Err(error) => {
                            tracing::warn!(token = holder.token.name, %error, "a token has no secret any more")
                        }
                    }
                    holder.digests.send_replace(now.clone());
                }
                *last = now;
            }
        }
    }
}

fn digests(token: &Token) -> Result<Vec<Digest>, SecretError> {
    match &token.secret {
        Secret::Text(secret) => Ok(vec![digest(secret.as_bytes())]),
        Secret::File(path) => read(path).map_err(|why| SecretError {
            token: token.name.clone(),
            path: path.display().to_string(),
            why,
        }),
    }
}

fn read(path: &Path) -> Result<Vec<Digest>, String> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let secrets: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    let plain = secrets
        .iter()
        .all(|secret| secret.bytes().all(|byte| byte.is_ascii_graphic()));
    if !plain || !(1..=2).contains(&secrets.len()) {
        return Err(
            "it must hold one or two secrets, one to a line, in ASCII with no space".into(),
        );
    }
    Ok(secrets
        .iter()
        .map(|secret| digest(secret.as_bytes()))
        .collect())
}
