#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| berth_proxy::invariants::forge_request(bytes));
