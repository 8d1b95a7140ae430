#![no_main]

#[path = "../../tests/parsers/ack_subjects.rs"]
mod ack_subjects;
#[allow(dead_code, reason = "no target makes every kind of choice")]
#[path = "../../tests/parsers/input.rs"]
mod input;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ack_subjects::check(&mut input::Input(bytes));
});
