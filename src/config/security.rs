//! The `[tls]` and `[tokens]` tables.

use std::path::PathBuf;

use super::{
    check_name,
    reader::{Result, Value},
    subscription::filter,
};

#[derive(Clone)]
pub struct TlsSettings {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// Clients must show a certificate that this has signed.
    pub client_ca_file: Option<PathBuf>,
    /// Verifies other replicas.
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Work,
    Read,
    Payloads,
    Operate,
    Admin,
}

impl Permission {
    const ALL: [(&str, Self); 5] = [
        ("work", Self::Work),
        ("read", Self::Read),
        ("payloads", Self::Payloads),
        ("operate", Self::Operate),
        ("admin", Self::Admin),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum Secret {
    Text(String),
    File(PathBuf),
}

#[derive(Clone)]
pub struct Token {
    pub name: String,
    pub secret: Secret,
    /// Patterns with `*`.
    pub subscriptions: Vec<String>,
    pub streams: Vec<String>,
    /// NATS filters.
    pub publish: Vec<String>,
    pub allow: Vec<Permission>,
    pub max_workers: usize,
}

impl Token {
    pub const MAX_WORKERS: usize = 4096;
}

pub(super) fn tls(value: &Value) -> Result<TlsSettings> {
    let table = value.table(&["cert_file", "key_file", "client_ca_file", "ca_file"])?;
    table.together("cert_file", "key_file")?;
    let path = |key| table.read(key, Value::path);
    let missing =
        || value.mistake("needs `cert_file` and `key_file`; add them, or leave the table out");
    let (cert_file, key_file) = path("cert_file")?
        .zip(path("key_file")?)
        .ok_or_else(missing)?;
    Ok(TlsSettings {
        cert_file,
        key_file,
        client_ca_file: path("client_ca_file")?,
        ca_file: path("ca_file")?,
    })
}

pub(super) fn tokens(value: &Value) -> Result<Vec<Token>> {
    let mut tokens = Vec::<Token>::new();
    for (name, value) in value.entries()? {
        check_name(name, &value)?;
        let token = token(name, &value)?;
        if let Some(other) = tokens.iter().find(|other| other.secret == token.secret) {
            return Err(value.mistake(format!(
                "has the same secret as `tokens.{}`; give each its own",
                other.name
            )));
        }
        tokens.push(token);
    }
    Ok(tokens)
}

fn token(name: &str, value: &Value) -> Result<Token> {
    let keys = [
        "secret",
        "secret_file",
        "subscriptions",
        "allow",
        "streams",
        "publish",
        "max_workers",
    ];
    let table = value.table(&keys)?;
    table.exclusive(&["secret", "secret_file"])?;
    let text = table.read("secret", |v| {
        let secret =
            Some(v.secret()?).filter(|secret| secret.bytes().all(|b| b.is_ascii_graphic()));
        secret.ok_or_else(|| v.expected("ASCII with no space, as `openssl rand -hex 32` makes"))
    })?;
    let secret = text
        .map(Secret::Text)
        .or(table.read("secret_file", Value::path)?.map(Secret::File));
    let list = |key, item: fn(&Value) -> Result<String>| {
        Ok(table.read(key, |v| v.list(item))?.unwrap_or_default())
    };
    Ok(Token {
        name: name.to_owned(),
        secret: secret.ok_or_else(|| value.mistake("needs `secret` or `secret_file`; add one"))?,
        subscriptions: list("subscriptions", pattern)?,
        streams: list("streams", |v| v.string())?,
        publish: list("publish", filter)?,
        allow: table
            .read("allow", |v| v.list(|v| v.one_of(&Permission::ALL)))?
            .unwrap_or_default(),
        max_workers: table
            .read("max_workers", |v| v.integer(1..=1_000_000))?
            .unwrap_or(Token::MAX_WORKERS),
    })
}

fn pattern(value: &Value) -> Result<String> {
    let pattern =
        Some(value.string()?).filter(|pattern| super::is_name(&pattern.replace('*', "_")));
    pattern.ok_or_else(|| {
        value.expected("a subscription's name, in which `*` stands for any characters")
    })
}
