#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| container_manage::fuzzing::compose(text));
