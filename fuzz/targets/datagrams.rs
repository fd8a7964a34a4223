#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| qedr_fuzz::models::datagrams(bytes));
