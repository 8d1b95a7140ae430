//! Remembers why the registry is out of reach, and logs when that begins and ends.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::nats::{Error, Link};

pub(super) struct Health {
    link: Link,
    /// How the last try to read the registry failed.
    failure: Mutex<Option<Error>>,
}

impl Health {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            failure: Mutex::default(),
        }
    }

    /// Takes the result of a try. A failure before the first connect has ended does not count.
    pub fn note(&self, error: Option<Error>, was_ever_read: bool) {
        let mut failure = self.failure();
        match (&*failure, &error) {
            (None, Some(error)) if was_ever_read || self.link.has_tried() => {
                tracing::warn!(detail = self.explain(error), "the registry is out of reach");
            }
            (None, _) => return,
            (Some(_), None) => tracing::info!("the registry is in reach"),
            (Some(_), Some(_)) => {}
        }
        *failure = error;
    }

    /// For people: why NATS cannot be used, if it cannot.
    pub fn trouble(&self) -> Option<String> {
        let failure = self.failure().as_ref().map(|error| self.explain(error));
        failure.or_else(|| self.link.outage())
    }

    fn failure(&self) -> MutexGuard<'_, Option<Error>> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn explain(&self, error: &Error) -> String {
        let hint = match (error, &self.link.settings.domain) {
            (Error::NoResponders | Error::TimedOut, Some(domain)) => {
                format!("; is `nats.domain`, {domain}, right?")
            }
            _ => String::new(),
        };
        (self.link.outage())
            .unwrap_or_else(|| format!("the registry cannot be used: {error}{hint}"))
    }
}
