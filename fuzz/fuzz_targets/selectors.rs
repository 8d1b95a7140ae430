#![no_main]

#[allow(dead_code, reason = "no target makes every kind of choice")]
#[path = "../../tests/parsers/input.rs"]
mod input;
#[path = "../../tests/parsers/selectors.rs"]
mod selectors;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    selectors::check(&mut input::Input(bytes));
});
