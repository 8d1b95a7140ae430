//! Puts a connection's errors into words: the server's own reason, and the setting to change.
//!
//! An `-ERR` line has no code, so these are told apart by their text.

const TOO_MANY_SUBSCRIPTIONS: &str = "maximum subscriptions exceeded";

/// A server at its limit refuses in plain text, where the client expects the TLS handshake.
const CUT_HANDSHAKE: &str =
    "if `nats.url` and `nats.tls` are right, raise the server's `max_connections`";
const TLS: &str = "check `nats.tls`, and the certificates at both ends";

/// Words of an error in lower case, and its fix. The first that fits counts.
#[rustfmt::skip]
const FIXES: &[(&str, &str)] = &[
    ("permissions violation", ""),
    ("maximum account active connections exceeded", "raise the account's `max_connections`"),
    ("maximum connections exceeded", "raise the server's `max_connections`"),
    (TOO_MANY_SUBSCRIPTIONS, "raise `max_subscriptions` of the server, the account or the user"),
    ("maximum payload violation", "raise `max_payload` of the server, the account or the user"),
    ("maximum control line exceeded", "raise the server's `max_control_line`"),
    ("account authentication expired", "renew the account's JWT"),
    ("user authentication expired", "renew the login in `nats.credentials_file`"),
    ("user authentication revoked", "put another login into `nats.credentials_file`"),
    ("authorization violation", "check the login in `[nats]`, and renew it if it has expired"),
    ("failed signing nonce", "check `nats.credentials_file` or `nats.nkey`"),
    ("tls handshake eof", CUT_HANDSHAKE),
    ("received corrupt message", CUT_HANDSHAKE),
    ("certificate", TLS),
    ("tls error", TLS),
];

/// What to change, if the error is a refusal that a setting causes.
pub(super) fn fix(error: &str) -> Option<&'static str> {
    let error = error.to_lowercase();
    let (_, fix) = FIXES.iter().find(|(words, _)| error.contains(words))?;
    // A refused permission quotes a subject, which may hold any of the other words.
    Some(*fix).filter(|fix| !fix.is_empty())
}

/// "maximum connections exceeded; raise the server's `max_connections`".
pub(super) fn in_words(error: &str) -> String {
    // The client puts its own words before the server's, and advice for programmers after them.
    let reason = error.split_once("nats: ").map_or(error, |(_, own)| own);
    let reason = reason.split_once("; tls_").map_or(reason, |(own, _)| own);
    let reason = (reason.split_once("AuthError("))
        .and_then(|(_, own)| own.strip_suffix(')'))
        .unwrap_or(reason)
        .trim_start_matches("IO error: ");
    match fix(error) {
        Some(fix) => format!("{reason}; {fix}"),
        None => reason.to_owned(),
    }
}

/// Whether the server has refused a subscription, and has kept the connection.
pub(super) fn lacks_subscription(complaint: &str) -> bool {
    complaint.starts_with(TOO_MANY_SUBSCRIPTIONS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_reason_comes_first_and_then_the_setting() {
        assert_eq!(
            in_words("IO error: nats: maximum connections exceeded"),
            "maximum connections exceeded; raise the server's `max_connections`"
        );
        assert_eq!(
            in_words("IO error: Connection refused"),
            "Connection refused"
        );
        let refused = "Permissions Violation for Publish to \"certificate.new\"";
        assert_eq!(in_words(&format!("nats: {refused}")), refused);
    }
}
