//! Asynchronous transfers on the host.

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
        // The first is made where it becomes ready, and the second by the copy thread and workers.
        for bytes in [PAGE, 1 << 20] {
            let system = System::new(&SystemConfig::new()).unwrap();
            let memory = system.runtime().buffer::<u8>(bytes).unwrap();
            let [gate, done] = [1, 2].map(|value| system.runtime().signal(value).unwrap());
            let address = memory.as_ptr().expose_provenance();
            let fill = Transfer::fill(address as u64, bytes as u64, &[7]).unwrap();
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

            let late = Transfer::fill(address as u64, 1, &[9]).unwrap();
            assert_eq!(unsafe { system.transfer_async(&late, &[], &done) }, Err(Error::ShutDown));
            assert_eq!(memory[0], 7);
        }
    });
}

fn fill(memory: &mut [u8], byte: u8) -> Transfer {
    Transfer::fill(memory.as_mut_ptr().expose_provenance() as u64, memory.len() as u64, &[byte])
        .unwrap()
}

#[test]
fn a_large_transfer_ends_while_every_worker_runs_a_kernel() {
    let mut config = SystemConfig::new();
    config.workers = 1;
    let system = System::new(&config).unwrap();
    let (queue, done) = (system.runtime().queue().unwrap(), system.runtime().signal(1).unwrap());
    let mut memory = vec![0u8; 8 << 20];
    let work = fill(&mut memory, 3);
    let kernel = |_: usize, _: &mut [u8]| {
        unsafe { system.transfer_async(&work, &[], &done) }.unwrap();
        eventually(|| done.load(Order::Acquire) == 0);
    };
    queue.for_each_chunk(&mut [0], 1, kernel).unwrap();
    assert!(memory == vec![3; 8 << 20]);
}

#[test]
fn a_refused_transfer_keeps_no_job_and_no_handler() {
    let mut config = SystemConfig::new();
    (config.copies, config.handlers) = (1, 200);
    let system = System::new(&config).unwrap();
    let [gate, done] = [(); 2].map(|()| system.runtime().signal(1).unwrap());
    let mut memory = [0u8; 4];
    let work = fill(&mut memory, 3);
    let start = |after: &[_]| unsafe { system.transfer_async(&work, after, &done) };
    let mut after = vec![gate.handle(); 201];
    assert_eq!(start(&after), Err(Error::TooManyHandlers));
    after[200] = aqlite_os_linux::abi::SignalHandle(8);
    assert_eq!(start(&after), Err(Error::InvalidSignal));
    assert_eq!(start(&after[..200]), Ok(()));
    assert_eq!(start(&[]), Err(Error::TooManyCopies));
    assert_eq!((done.load(Order::Acquire), done.failure()), (1, None));
    open(&gate);
    assert_eq!((completion(&done), done.load(Order::Acquire), memory), (Ok(()), 0, [3; 4]));
}

#[test]
fn a_failed_transfer_turns_its_signal_negative_only_after_those_that_share_it() {
    let system = System::new(&SystemConfig::new()).unwrap();
    let [bad, later, done] = [1, 1, 2].map(|value| system.runtime().signal(value).unwrap());
    let (mut first, mut second) = ([0u8; 4], [0u8; 4]);
    unsafe {
        system.transfer_async(&fill(&mut first, 1), &[bad.handle()], &done).unwrap();
        system.transfer_async(&fill(&mut second, 2), &[later.handle()], &done).unwrap();
    }
    bad.fail(Error::KernelTrap);
    eventually(|| done.has_abandoned_work());
    assert_eq!(done.wait(Condition::Less, 1, MOMENT), Err(Error::Timeout));
    open(&later);
    assert_eq!(completion(&done), Err(Error::DependencyFailed));
    assert_eq!((done.load(Order::Acquire), first, second), (-1, [0; 4], [2; 4]));
}
