//! Authentication: which secrets are valid at the moment, and whose they are.
//!
//! Only digests of secrets are kept, and a lookup takes the same time whichever one matches.

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::http::HeaderMap;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{
    config::{Secret, Token},
    model::text::cut,
    service::{Caller, Identity, error::Unauthenticated},
};

const READ_EVERY: Duration = Duration::from_millis(500);

const AUTHORIZATION: &str = "authorization";
/// What a caller says of itself, for the audit log. Percent-encoded.
const USER: &str = "ackgate-user";
const MAX_USER: usize = 128;

/// Secrets are compared by their digests, which all have one length.
type Digest = [u8; 32];

fn digest(secret: &str) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, secret.as_bytes()).as_ref());
    digest
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the secret_file of token {token}, {path}: {why}")]
pub struct SecretError {
    token: String,
    path: String,
    why: FileError,
}

#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error("it must hold one or two secrets, one to a line, in ASCII with no space")]
    Malformed,
}

/// A token with its valid secrets.
struct Entry {
    token: Arc<Token>,
    /// Each secret's digest, and what is cancelled when that secret is removed.
    secrets: Mutex<Vec<(Digest, CancellationToken)>>,
    worker_slots: Arc<Semaphore>,
}

impl Entry {
    fn secrets(&self) -> MutexGuard<'_, Vec<(Digest, CancellationToken)>> {
        self.secrets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn digests(&self) -> Vec<Digest> {
        self.secrets().iter().map(|(digest, _)| *digest).collect()
    }

    /// Revokes the secrets that are not among `digests`, and leaves the callers of the rest alone.
    fn set_digests(&self, digests: &[Digest]) {
        let mut secrets = self.secrets();
        let old = std::mem::take(&mut *secrets);
        for digest in digests {
            let kept = old.iter().find(|(known, _)| known == digest);
            secrets.push(kept.cloned().unwrap_or((*digest, CancellationToken::new())));
        }
        for (_, revoked) in old.iter().filter(|(known, _)| !digests.contains(known)) {
            revoked.cancel();
        }
    }
}

pub struct Keyring {
    entries: Vec<Entry>,
    /// The bound on workers where there are no tokens.
    worker_slots: Arc<Semaphore>,
}

impl Keyring {
    pub fn new(tokens: &[Token]) -> Result<Self, SecretError> {
        let entry = |token: &Token| {
            let entry = Entry {
                token: Arc::new(token.clone()),
                secrets: Mutex::default(),
                worker_slots: Arc::new(Semaphore::new(token.max_workers)),
            };
            entry.set_digests(&read_digests(token)?);
            Ok(entry)
        };
        Ok(Self {
            entries: tokens.iter().map(entry).collect::<Result<_, _>>()?,
            worker_slots: Arc::new(Semaphore::new(Token::MAX_WORKERS)),
        })
    }

    pub fn has_tokens(&self) -> bool {
        !self.entries.is_empty()
    }

    /// Finds out who has sent these headers. A gateway that has no tokens lets anyone in.
    pub fn authenticate(&self, headers: &HeaderMap) -> Result<Caller, Unauthenticated> {
        let header = |name| headers.get(name)?.to_str().ok();
        let user = percent_encoding::percent_decode_str(header(USER).unwrap_or_default());
        let mut caller = Caller {
            identity: None,
            worker_slots: self.worker_slots.clone(),
            user: cut(&user.decode_utf8_lossy(), MAX_USER),
            credentials: [AUTHORIZATION, USER]
                .into_iter()
                .filter_map(|name| Some((name, header(name)?.to_owned())))
                .collect(),
            forwarded: false,
        };
        if self.has_tokens() {
            let (_, secret) = header(AUTHORIZATION)
                .and_then(|value| value.split_once(' '))
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
                .ok_or(Unauthenticated::NoToken)?;
            let found = self.find(&digest(secret.trim()));
            let (entry, revoked) = found.ok_or(Unauthenticated::WrongToken)?;
            let token = entry.token.clone();
            caller.identity = Some(Identity { token, revoked });
            caller.worker_slots = entry.worker_slots.clone();
        }
        Ok(caller)
    }

    /// Looks at every secret, whichever matches.
    fn find(&self, digest: &Digest) -> Option<(&Entry, CancellationToken)> {
        let mut found = None;
        for entry in &self.entries {
            for (known, revoked) in entry.secrets().iter() {
                if bool::from(known.ct_eq(digest)) {
                    found = found.or(Some((entry, revoked.clone())));
                }
            }
        }
        found
    }

    /// Follows the secret files, for ever. A file that cannot be used holds no secret.
    pub async fn follow(&self) {
        let mut last: Vec<_> = self.entries.iter().map(Entry::digests).collect();
        loop {
            tokio::time::sleep(READ_EVERY).await;
            for (entry, last) in self.entries.iter().zip(&mut last) {
                let read = read_digests(&entry.token);
                let now = read.as_deref().unwrap_or_default().to_vec();
                // A file that is being rewritten may be caught half-way, so a change counts only
                // once the file has read the same twice.
                if now == *last && now != entry.digests() {
                    log_change(&entry.token.name, &read);
                    entry.set_digests(&now);
                }
                *last = now;
            }
        }
    }
}

fn log_change(token: &str, read: &Result<Vec<Digest>, SecretError>) {
    match read.as_ref().map(Vec::len) {
        Ok(secrets) => tracing::info!(token, secrets, "a token's secrets have changed"),
        Err(error) => tracing::warn!(token, %error, "a token has no secret any more"),
    }
}

fn read_digests(token: &Token) -> Result<Vec<Digest>, SecretError> {
    match &token.secret {
        Secret::Text(secret) => Ok(vec![digest(secret)]),
        Secret::File(path) => read_file(path).map_err(|why| SecretError {
            token: token.name.clone(),
            path: path.display().to_string(),
            why,
        }),
    }
}

fn read_file(path: &Path) -> Result<Vec<Digest>, FileError> {
    let text = std::fs::read_to_string(path)?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let secrets: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    let is_plain = |secret: &&str| secret.bytes().all(|byte| byte.is_ascii_graphic());
    if !secrets.iter().all(is_plain) || !(1..=2).contains(&secrets.len()) {
        return Err(FileError::Malformed);
    }
    Ok(secrets.into_iter().map(digest).collect())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::config::Config;

    fn keyring() -> Keyring {
        let file = "[tokens.team]\nsecret = \"0123456789abcdef\"";
        let config = Config::parse("test.toml", file.as_bytes(), &|_| None).unwrap();
        Keyring::new(&config.tokens).unwrap()
    }

    fn call(keyring: &Keyring, authorization: &str) -> Result<Caller, Unauthenticated> {
        let mut headers = HeaderMap::new();
        headers.insert(AUTHORIZATION, authorization.parse().unwrap());
        headers.insert(USER, "zo%C3%AB".parse().unwrap());
        keyring.authenticate(&headers)
    }

    #[test]
    fn a_secret_names_its_token() {
        let caller = call(&keyring(), "bearer 0123456789abcdef").unwrap();
        assert_eq!((caller.name(), &*caller.user), (Some("team"), "zoë"));
    }

    #[test]
    fn only_a_gateway_without_tokens_lets_a_stranger_in() {
        let refusal = |authorization| call(&keyring(), authorization).err();
        assert_eq!(refusal("Bearer wrong"), Some(Unauthenticated::WrongToken));
        assert_eq!(
            refusal("Basic 0123456789abcdef"),
            Some(Unauthenticated::NoToken)
        );
        let open = Keyring::new(&[]).unwrap();
        assert_eq!(call(&open, "Bearer wrong").unwrap().name(), None);
    }

    #[test]
    fn removing_a_secret_revokes_its_callers_and_no_others() {
        let keyring = keyring();
        keyring.entries[0].set_digests(&["old", "new"].map(digest));
        let callers = ["Bearer old", "Bearer new"].map(|header| call(&keyring, header).unwrap());
        keyring.entries[0].set_digests(&["new", "newer"].map(digest));
        let revoked = callers.map(|caller| caller.revoked().now_or_never().is_some());
        assert_eq!(revoked, [true, false]);
        assert!(call(&keyring, "Bearer old").is_err());
    }
}
