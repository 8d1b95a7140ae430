//! The names of all that Ackgate keeps in JetStream. Stored data depends on them.

#[derive(Clone, Debug)]
pub struct Names {
    prefix: String,
}

impl Names {
    pub fn new(prefix: &str) -> Self {
        let prefix = prefix.to_owned();
        Self { prefix }
    }

    pub fn consumer(&self, subscription: &str) -> String {
        format!("{}_{subscription}", self.prefix)
    }

    pub fn ledger_stream(&self, subscription: &str, incarnation: &str) -> String {
        format!("{}_ledger_{subscription}_{incarnation}", self.prefix)
    }

    pub fn ledger_subject(&self, subscription: &str, incarnation: &str) -> String {
        format!("{}.ledger.{subscription}.{incarnation}", self.prefix)
    }

    pub fn dead_stream(&self, subscription: &str) -> String {
        format!("{}_dead_{subscription}", self.prefix)
    }

    /// The tokens that all subjects of a dead-letter stream start with.
    pub fn dead_subject(&self, subscription: &str) -> String {
        format!("{}.dead.{subscription}", self.prefix)
    }

    pub fn bucket(&self) -> String {
        format!("{}_registry", self.prefix)
    }

    /// Tells other replicas to read the registry now. No stream stores it.
    pub fn nudge_subject(&self) -> String {
        format!("{}.registry", self.prefix)
    }

    /// Whether a user must be kept from this subject: the server's, an inbox, or one of ours.
    pub fn is_reserved_subject(&self, subject: &str) -> bool {
        let first = subject.split('.').next().unwrap_or_default();
        first.starts_with('$')
            || first.starts_with("_INBOX")
            || first == "_R_"
            || first == "_GR_"
            || first == self.prefix
    }
}
