#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tenantmux::fuzzing::list_body(data));
