//! The `[nats]` table.

use async_nats::ServerAddr;

use super::reader::{Result, Value};

#[derive(Clone)]
pub struct NatsSettings {
    pub servers: Vec<ServerAddr>,
    pub prefix: String,
    pub replicas: Option<u8>,
}

impl Default for NatsSettings {
    fn default() -> Self {
        Self {
            servers: parse_servers("nats://127.0.0.1:4222").unwrap_or_default(),
            prefix: "ackgate".into(),
            replicas: None,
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
    let table = value.table(&["url", "prefix", "replicas"])?;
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
    Ok(nats)
}
