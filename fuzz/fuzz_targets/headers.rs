#![no_main]

#[path = "../../tests/parsers/headers.rs"]
mod headers;
#[allow(dead_code, reason = "no target makes every kind of choice")]
#[path = "../../tests/parsers/input.rs"]
mod input;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    headers::check(&mut input::Input(bytes));
});
