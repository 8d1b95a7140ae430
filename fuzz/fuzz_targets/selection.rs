#![no_main]

#[allow(dead_code, reason = "no target makes every kind of choice")]
#[path = "../../tests/parsers/input.rs"]
mod input;
#[path = "../../tests/parsers/selection.rs"]
mod selection;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    selection::check(&mut input::Input(bytes));
});
