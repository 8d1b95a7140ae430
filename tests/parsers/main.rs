//! Properties of the parsers, tried on seeded input. `scripts/fuzz.sh` fuzzes the same properties.
//!
//! Each module has a `check`, which makes its input from any bytes, panics if a property is broken,
//! and returns whether the parser accepted that input.

mod ack_subjects;
mod headers;
mod input;
mod ledger;
mod selection;
mod selectors;
mod tokens;

use std::cell::Cell;

use input::Input;
use proptest::{
    collection::vec,
    prelude::any,
    test_runner::{Config, RngSeed, TestError, TestRunner},
};

/// Tries `cases` inputs of `length` bytes.
fn holds(check: fn(&mut Input) -> bool, cases: u32, length: usize) {
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let accepted = Cell::new(0);
    let result = runner.run(&vec(any::<u8>(), length), |bytes| {
        accepted.update(|count| count + u32::from(check(&mut Input(&bytes))));
        Ok(())
    });
    if let Err(TestError::Fail(why, bytes)) = &result {
        panic!("{why}, with the input b\"{}\"", bytes.escape_ascii());
    }
    assert_eq!(result, Ok(()));
    // Input that is nearly all refused, or all accepted, would prove little.
    let percent = 100 * accepted.get() / cases;
    assert!((10..=95).contains(&percent), "{percent}% were accepted");
}

#[test]
fn a_ledger_is_refused_or_can_be_run_to_its_end() {
    holds(ledger::check, 3000, 800);
}

#[test]
fn a_ledger_whose_leases_share_a_token_is_run_to_its_end() {
    let bytes = include_bytes!("ledger/shared_token.bin");
    assert!(ledger::check(&mut Input(bytes)));
}

#[test]
fn headers_are_read_as_the_client_reads_them() {
    holds(headers::check, 10_000, 128);
}

#[test]
fn ack_subjects_read_back() {
    holds(ack_subjects::check, 10_000, 128);
}

#[test]
fn selectors_read_back() {
    holds(selectors::check, 5000, 128);
}

#[test]
fn selectors_find_what_serde_json_finds() {
    holds(selection::check, 10_000, 192);
}

#[test]
fn tokens_read_back() {
    holds(tokens::check, 10_000, 96);
}
