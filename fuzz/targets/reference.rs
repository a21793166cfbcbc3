#![no_main]
libfuzzer_sys::fuzz_target!(|text: &str| countersign_fuzz::reference(text));
