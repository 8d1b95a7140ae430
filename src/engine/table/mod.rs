//! One entry for each open message, which says where the message is on its way.

mod entries;
mod entry;
mod index;
mod tenants;
#[cfg(test)]
mod tests;

pub(super) use self::{
    entries::Table,
    entry::{Entry, Finishing, Parking, Phase, Wait},
    tenants::{NO_TENANT, TenantCounts, TenantNo, Tenants},
};
