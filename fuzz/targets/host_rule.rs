#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| berth_proxy::invariants::host_rule(bytes));
