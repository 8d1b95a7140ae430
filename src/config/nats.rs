//! The `[nats]` table.

use std::path::PathBuf;

use async_nats::ServerAddr;
use percent_encoding::percent_decode_str;
use toml::de::DeValue;

use super::reader::{Result, Value};

#[derive(Clone)]
pub struct NatsSettings {
    pub servers: Vec<ServerAddr>,
    pub prefix: String,
    pub replicas: Option<u8>,
    pub login: Option<Login>,
    pub tls: Option<NatsTls>,
    pub domain: Option<String>,
}

#[derive(Clone)]
pub enum Login {
    CredentialsFile(PathBuf),
    Nkey(String),
    Password(String, String),
    Token(String),
}

#[derive(Clone, Default)]
pub struct NatsTls {
    pub ca_file: Option<PathBuf>,
    /// The certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The handshake comes before the server's greeting.
    pub first: bool,
}

impl NatsSettings {
    /// That of the table, else that of the first URL that has one.
    pub fn login(&self) -> Option<Login> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url = self.servers.iter().find_map(|server| {
            let user = decode(server.username()?);
            Some(match server.password() {
                Some(password) => Login::Password(user, decode(password)),
                None => Login::Token(user),
            })
        });
        self.login.clone().or(in_url)
    }
}

impl Default for NatsSettings {
    fn default() -> Self {
        Self {
            servers: parse_servers("nats://127.0.0.1:4222").unwrap_or_default(),
            prefix: "ackgate".into(),
            replicas: None,
            login: None,
            tls: None,
            domain: None,
        }
    }
}

/// One URL, or several with commas between. The error never repeats it: it may hold a password.
pub fn parse_servers(text: &str) -> std::result::Result<Vec<ServerAddr>, &'static str> {
    let server = |url: &str| {
        let server = url.trim().parse::<ServerAddr>().ok();
        server.filter(|server| !server.is_websocket() && server.clone().into_inner().has_host())
    };
    let servers = text.split(',').map(server).collect::<Option<_>>();
    servers.ok_or("a URL like \"nats://127.0.0.1:4222\"")
}

pub(super) fn read(value: &Value) -> Result<NatsSettings> {
    let table = value.table(&[
        "url",
        "prefix",
        "replicas",
        "credentials_file",
        "nkey",
        "user",
        "password",
        "token",
        "tls",
        "domain",
    ])?;
    let mut nats = NatsSettings::default();
    table.set("url", &mut nats.servers, |v| {
        let urls = v.filled_list(|v| parse_servers(&v.string()?).map_err(|form| v.expected(form)));
        Ok(urls?.concat())
    })?;
    table.set("prefix", &mut nats.prefix, |v| {
        // An underscore parts the prefix from the rest of a stream's name.
        let fits = |prefix: &String| super::is_name(prefix) && !prefix.contains('_');
        let prefix = Some(v.string()?).filter(fits);
        prefix.ok_or_else(|| v.expected("1 to 64 letters, digits or `-`"))
    })?;
    nats.replicas = table.read("replicas", |v| v.integer(1..=5))?;
    table.exclusive(&["credentials_file", "nkey", "user", "token"])?;
    table.together("user", "password")?;
    let secret = |key| table.read(key, Value::secret);
    let password = secret("user")?.zip(secret("password")?);
    nats.login = (table
        .read("credentials_file", Value::path)?
        .map(Login::CredentialsFile))
    .or(table.read("nkey", seed)?.map(Login::Nkey))
    .or(password.map(|(user, password)| Login::Password(user, password)))
    .or(secret("token")?.map(Login::Token));
    table.set("tls", &mut nats.tls, tls)?;
    nats.domain = table.read("domain", |v| {
        let domain = Some(v.string()?).filter(|domain| super::is_name(domain));
        domain.ok_or_else(|| v.expected("1 to 64 letters, digits, `-` or `_`"))
    })?;
    Ok(nats)
}

fn seed(value: &Value) -> Result<String> {
    let seed = Some(value.secret()?).filter(|seed| seed.starts_with("SU") && seed.len() == 58);
    seed.ok_or_else(|| value.expected("a user's seed, which starts with SU"))
}

fn tls(value: &Value) -> Result<Option<NatsTls>> {
    if !matches!(value.raw(), DeValue::Table(_)) {
        return Ok(value.boolean()?.then(NatsTls::default));
    }
    let table = value.table(&["ca_file", "cert_file", "key_file", "first"])?;
    table.together("cert_file", "key_file")?;
    let path = |key| table.read(key, Value::path);
    Ok(Some(NatsTls {
        ca_file: path("ca_file")?,
        identity: path("cert_file")?.zip(path("key_file")?),
        first: table.read("first", Value::boolean)?.unwrap_or(false),
    }))
}
