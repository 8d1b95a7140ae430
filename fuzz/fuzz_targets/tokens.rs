#![no_main]

#[allow(dead_code, reason = "no target makes every kind of choice")]
#[path = "../../tests/parsers/input.rs"]
mod input;
#[path = "../../tests/parsers/tokens.rs"]
mod tokens;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    tokens::check(&mut input::Input(bytes));
});
