//! The I/O of repairs: reading their sources, and storing their records and results. The engine
//! decides what runs, and when.

mod reader;
mod results;
mod runner;
mod store;

pub use self::{reader::Reader, results::row, runner::Runner, store::RepairStore};
