//! Reads a configuration file's bytes as a document. TOML is UTF-8, so other encodings are refused.

use std::{io::Read, path::Path};

use super::{
    mistake::Mistake,
    reader::{self, Document, Env, Value},
};

const MAX_FILE_BYTES: u64 = 2 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {0}: {1}")]
    Unreadable(String, std::io::Error),
    #[error(transparent)]
    Mistake(#[from] Mistake),
}

/// Hands the file's top-level table to `read`, with the process's environment for `${NAME}`.
pub(super) fn load<T>(
    path: &Path,
    read: impl FnOnce(&Value) -> reader::Result<T>,
) -> Result<T, ConfigError> {
    let file = path.display().to_string();
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfigError::Unreadable(file.clone(), error))?;
    let env = |name: &str| std::env::var(name).ok();
    Ok(parse(&file, &bytes, &env, read)?)
}

pub(super) fn parse<T>(
    file: &str,
    bytes: &[u8],
    env: Env,
    read: impl FnOnce(&Value) -> reader::Result<T>,
) -> Result<T, Mistake> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Mistake::at(file, bytes, 0, "the file is larger than 2 MiB"));
    }
    let not_utf8 = |offset| {
        let message = "this is not UTF-8 text; save the file as UTF-8";
        Mistake::at(file, bytes, offset, message)
    };
    let text = str::from_utf8(bytes).map_err(|error| not_utf8(error.valid_up_to()))?;
    // UTF-16 without a byte-order mark is valid UTF-8 that is full of NULs.
    if let Some(offset) = text.find('\0') {
        return Err(not_utf8(offset));
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let env = Some(env);
    Document { file, text, env }.read(read)
}
