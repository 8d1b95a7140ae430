//! Tests of the service as a whole. The rules of each file are tested in that file.

mod assertions;
mod errors;
mod ownership;
mod rig;
mod use_cases;
