//! Learns what a login may do, without doing any of it.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, de::IgnoredAny};
use tokio::time::timeout;

use super::{Error, Link, api::is_refused_permission};

const USER_INFO: &str = "$SYS.REQ.USER.INFO";
const PATIENCE: Duration = Duration::from_secs(3);

/// What the server says of the user that asks.
#[derive(Deserialize)]
pub struct User {
    permissions: Option<IgnoredAny>,
    /// In nanoseconds from now. Zero means never.
    #[serde(default)]
    expires: u64,
}

impl User {
    pub fn may_do_anything(&self) -> bool {
        self.permissions.is_none()
    }

    pub fn expires_in(&self) -> Option<Duration> {
        (self.expires > 0).then(|| Duration::from_nanos(self.expires))
    }
}

impl Link {
    /// Waits for the end of the first round of tries. The error is the connection's complaint.
    pub async fn first_try(&self) -> Result<(), Error> {
        let mut events = self.events();
        let ended = events.wait_for(|complaint| complaint.is_some() || self.connects() > 0);
        let complaint = ended.await.map_err(Error::other)?.clone();
        match complaint {
            Some(complaint) => Err(Error::Other(complaint)),
            None => self.connected(PATIENCE).await,
        }
    }

    /// The version of the server that it is connected to.
    pub fn server_version(&self) -> Option<String> {
        Some(self.client.try_server_info()?.version)
    }

    /// `None` if the user may not ask, or the server does not say.
    pub async fn user(&self) -> Option<User> {
        #[derive(Deserialize)]
        struct Answer {
            data: User,
        }

        let asked = async {
            tokio::select! {
                answer = self.client.request(USER_INFO, Bytes::new()) => answer.ok(),
                _ = self.refusal_of(&[USER_INFO]) => None,
            }
        };
        let answer = timeout(PATIENCE, asked).await.ok()??;
        let answer: Answer = serde_json::from_slice(&answer.payload).ok()?;
        Some(answer.data)
    }

    /// Whether the user may publish to a subject. Nothing is delivered to anyone.
    ///
    /// A server checks the subject first, and then drops any message whose reply subject is
    /// reserved. It says which of the two it has refused. After an error here, ask no further:
    /// that server may have taken the message.
    pub async fn may_publish(&self, subject: &str) -> Result<bool, Error> {
        let reply = format!("_R_.doctor{:016x}", fastrand::u64(..));
        // It is neither JSON nor an ack, so JetStream would not act on it either.
        let payload = Bytes::from_static(b"?");
        let sent = (self.client).publish_with_reply(subject.to_owned(), reply.clone(), payload);
        sent.await.map_err(Error::other)?;
        let refusal = timeout(PATIENCE, self.refusal_of(&[subject, &reply])).await;
        let silent = || Error::other("the server does not say which subjects it refuses");
        Ok(refusal.ok().flatten().ok_or_else(silent)?.contains(&reply))
    }

    /// Waits until the server has refused one of these subjects, and returns its words.
    async fn refusal_of(&self, subjects: &[&str]) -> Option<String> {
        let names_one = |text: &str| {
            let mut quoted = subjects.iter().map(|subject| format!("\"{subject}\""));
            is_refused_permission(text) && quoted.any(|subject| text.contains(&subject))
        };
        let mut events = self.events();
        let found = events.wait_for(|complaint| complaint.as_deref().is_some_and(names_one));
        found.await.ok()?.clone()
    }
}
