//! Tests of the cluster's decisions, on a virtual clock.

mod liveness;
mod planning;
mod purges;
mod scene;
mod together;
