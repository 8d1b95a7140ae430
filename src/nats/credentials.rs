//! A `.creds` file: a user's JWT, and the seed that signs the server's nonce.

use std::path::{Path, PathBuf};

use async_nats::Auth;
use nkeys::KeyPair;

pub(super) struct Credentials {
    jwt: String,
    key: KeyPair,
}

/// It never quotes the file.
#[derive(Debug, thiserror::Error)]
pub(super) enum CredentialsError {
    #[error("cannot use {0}: {1}")]
    Unreadable(PathBuf, std::io::Error),
    #[error("cannot use {0}: it does not hold a user's JWT and then its seed")]
    Malformed(PathBuf),
    #[error("the seed cannot sign")]
    CannotSign,
}

impl Credentials {
    pub fn read(path: &Path) -> Result<Self, CredentialsError> {
        let text = std::fs::read_to_string(path)
            .map_err(|why| CredentialsError::Unreadable(path.to_owned(), why))?;
        Self::parse(&text).ok_or_else(|| CredentialsError::Malformed(path.to_owned()))
    }

    /// Each value stands on a line of its own, between two lines that start with dashes.
    fn parse(text: &str) -> Option<Self> {
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        let is_fence = |line: &str| line.starts_with("---");
        let is_value = |line: &str| line.starts_with(|c: char| c.is_ascii_alphanumeric());
        let mut values = lines.windows(3).filter_map(|three| match *three {
            [above, value, below] if is_fence(above) && is_value(value) && is_fence(below) => {
                Some(value).filter(|value| !value.contains(' '))
            }
            _ => None,
        });
        Some(Self {
            jwt: values.next()?.to_owned(),
            key: KeyPair::from_seed(values.next()?).ok()?,
        })
    }

    pub fn sign(self, nonce: &[u8]) -> Result<Auth, CredentialsError> {
        let signature = self.key.sign(nonce);
        let mut auth = Auth::new();
        auth.signature = Some(signature.map_err(|_| CredentialsError::CannotSign)?);
        auth.jwt = Some(self.jwt);
        Ok(auth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_nsc_writes_it_is_read_and_half_of_one_is_not() {
        let user = KeyPair::new_user();
        let text = format!(
            "-----BEGIN NATS USER JWT-----\r\ney.J.x\r\n------END NATS USER JWT------\r\n\r\n\
             ***** IMPORTANT *****\nNKEYs are sensitive.\n\n\
             -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------",
            user.seed().unwrap()
        );
        let read = Credentials::parse(&text).unwrap();
        assert_eq!(read.jwt, "ey.J.x");
        assert_eq!(read.key.public_key(), user.public_key());
        assert!(Credentials::parse(&text[..text.len() - 40]).is_none());
    }
}
