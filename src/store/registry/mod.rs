//! The registry as JetStream keeps it: a key-value bucket with an entry for each subscription, for
//! each replica, and for the service. What the entries mean for a replica is decided in `cluster`.

mod bucket;
mod entries;
mod store;

pub use self::{
    entries::{Listing, Update, name_hash},
    store::RegistryStore,
};
