//! The board's functions, declared only: the image is compiled for the host, and not linked.

unsafe extern "Rust" {
    pub safe fn core_id() -> usize;
    pub safe fn exit(passed: bool) -> !;
    pub safe fn interrupt_core(core: usize);
    pub safe fn nanoseconds() -> u64;
    pub safe fn put_byte(byte: u8);
    pub safe fn set_alarm(nanoseconds: u64);
    pub safe fn stack(core: usize) -> core::ops::Range<*mut u8>;
    pub safe fn start_second_core();
}

pub fn sleep_if(should: impl FnOnce() -> bool) {
    should().then(core::hint::spin_loop);
}
