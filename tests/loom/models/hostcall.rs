use crate::machine::*;
use aqlite_loom::abi::SignalHandle;
use aqlite_loom::atomic::{AtomicU64, Ordering::*};
use aqlite_loom::code_object::hostcall::Buffer;

const READY_STACK: usize = 4;
const PENDING: u64 = 1 << 32;

/// A wave that owns `packet` asks for `value` doubled. It looks for the answer once, and if that
/// is there reuses the packet's link.
fn call(memory: &[AtomicU64], packet: usize, value: u64) {
    let (header, lane) = (&memory[8 + 3 * packet..], &memory[14 + 512 * packet]);
    lane.store(value, Relaxed);
    header[1].store(1, Relaxed);
    header[2].store(PENDING, Relaxed);
    let push = |top| {
        header[0].store(top, Relaxed);
        Some(2 | packet as u64)
    };
    memory[READY_STACK].fetch_update(Release, Relaxed, push).unwrap();
    if header[2].load(Acquire) & PENDING == 0 {
        header[0].store(0, Relaxed);
        assert_eq!(lane.load(Relaxed), 2 * value);
    }
}

#[test]
fn two_waves_are_each_answered_once() {
    check(2, || {
        let memory = share([(); Buffer::words(2)].map(|()| AtomicU64::new(0)));
        let buffer = Buffer::new(memory).unwrap();
        buffer.reset(0, SignalHandle::NONE);
        let waves = [0, 1].map(|packet| spawn(move || call(memory, packet, 10 + packet as u64)));
        let serve = || buffer.serve(&mut |_, lane| lane[0] *= 2).unwrap();
        let early = serve();
        waves.into_iter().for_each(|wave| wave.join());
        assert_eq!(early + serve(), 2);
        assert_eq!([14, 14 + 512].map(|lane| memory[lane].load(Relaxed)), [20, 22]);
    });
}
