pub mod engine;
pub mod ledger;
pub mod policy;
pub mod proto;
