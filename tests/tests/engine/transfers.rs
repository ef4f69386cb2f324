//! A system that stops while the host is at a transfer.

use crate::support::*;
use aqlite_os_linux::system::{System, SystemConfig, Transfer};

const PAGE: usize = 4096;
static TRAP: AtomicU64 = AtomicU64::new(0);
static IS_WRITING: AtomicBool = AtomicBool::new(false);

/// Holds up the thread that has written to the trap, and then lets it.
extern "C" fn on_fault(_: libc::c_int) {
    IS_WRITING.store(true, SeqCst);
    thread::sleep(5 * MOMENT);
    unsafe { libc::mprotect(TRAP.load(SeqCst) as _, PAGE, libc::PROT_READ | libc::PROT_WRITE) };
    IS_WRITING.store(false, SeqCst);
}

#[test]
fn a_transfers_signal_fails_only_once_its_memory_is_left_alone() {
    alone(|| {
        unsafe { libc::signal(libc::SIGSEGV, on_fault as *const () as usize) };
        // The handler thread does the first itself, and gives the second to the workers.
        for bytes in [PAGE, 1 << 20] {
            let system = System::new(&SystemConfig::new()).unwrap();
            let memory = system.runtime().buffer::<u8>(bytes).unwrap();
            let [gate, done] = [1, 2].map(|value| system.runtime().signal(value).unwrap());
            let address = memory.as_ptr().expose_provenance();
            let fill = Transfer::fill(address, 7, bytes / 4).unwrap();
            TRAP.store(address as u64, SeqCst);
            unsafe {
                libc::mprotect(address as _, PAGE, libc::PROT_NONE);
                system.transfer_async(&fill, &[gate.handle()], &done).unwrap();
            }
            let (outcome, was_writing) = thread::scope(|scope| {
                scope.spawn(|| {
                    open(&gate);
                    eventually(|| IS_WRITING.load(SeqCst) || done.load(Order::Acquire) == 1);
                    system.stop();
                });
                (completion(&done), IS_WRITING.load(SeqCst))
            });
            assert_eq!((outcome, was_writing), (Err(Error::ShutDown), false), "{bytes}");

            let (late, done) = (Transfer::fill(address, 9, 1).unwrap(), system.runtime().signal(1));
            let done = done.unwrap();
            unsafe { system.transfer_async(&late, &[], &done) }.unwrap();
            assert_eq!((completion(&done), memory[0]), (Err(Error::ShutDown), 7));
        }
    });
}
