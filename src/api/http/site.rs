//! What the HTTP handlers are given.

use std::sync::Arc;

use crate::{
    api::keyring::Keyring,
    service::{Admin, Monitor},
};

#[derive(Clone)]
pub struct Site {
    pub admin: Admin,
    pub monitor: Monitor,
    pub keyring: Arc<Keyring>,
    /// Whether only this machine can connect.
    pub is_loopback: bool,
}
