//! The fast paths stay out of the kernel.

use super::{Kernel, empty, eventually, finish, run, start, start_with, submit};
use aqlite_core::{wait_all, wait_any};
use aqlite_os_linux::abi::Barrier;
use aqlite_os_linux::kfd::{MemoryKind, Transfer};
use aqlite_os_linux::{Condition, Config, Order, Signal, Wait};
use aqlite_tests::driver_model::Machine;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

static SYSTEM_CALLS: AtomicU32 = AtomicU32::new(0);

/// Runs `work` on a thread whose system calls are counted instead of
/// being made. The kernel does the counting, so it misses nothing that bypasses the model.
fn system_calls_of(work: impl FnOnce() + Send) -> u32 {
    extern "C" fn count(_: libc::c_int) {
        SYSTEM_CALLS.fetch_add(1, Relaxed);
    }
    let instruction =
        |code: u32, k: u32, jt: u8| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let allow = |number: libc::c_long, skip: u8| {
        instruction(libc::BPF_JMP | libc::BPF_JEQ, number as u32, skip)
    };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        allow(libc::SYS_rt_sigreturn, 3),
        allow(libc::SYS_exit, 2),
        // The clock is read in user space wherever the machine allows it.
        allow(libc::SYS_clock_gettime, 1),
        instruction(libc::BPF_RET, libc::SECCOMP_RET_TRAP, 0),
        instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let result = AtomicU32::new(u32::MAX);
    SYSTEM_CALLS.store(0, Relaxed);
    let counted = || {
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the handler only counts, and the filter binds this thread alone. The thread ends
        // by the one call that is left to it, and touches nothing after its last store.
        unsafe {
            libc::signal(libc::SIGSYS, count as *const () as libc::sighandler_t);
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
            work();
            result.store(SYSTEM_CALLS.load(Relaxed), std::sync::atomic::Ordering::Release);
            libc::syscall(libc::SYS_exit, 0);
        }
    };
    // SAFETY: the thread has finished with its borrows once it has stored its result.
    let _thread = unsafe { thread::Builder::new().spawn_unchecked(counted) }.unwrap();
    eventually(|| result.load(std::sync::atomic::Ordering::Acquire) != u32::MAX);
    result.load(Relaxed)
}

#[test]
fn submitting_packets_and_transfers_makes_no_system_call() {
    Machine::new("gfx1100").run(|model| {
        // SAFETY: the call has no preconditions.
        assert_eq!(system_calls_of(|| _ = unsafe { libc::getppid() }), 1);

        let (runtime, gpu) = start();
        let (kernel, done) = (Kernel::load(&gpu).unwrap(), runtime.signal(1500).unwrap());
        let queues = [gpu.queue().unwrap(), runtime.intercept(gpu.queue().unwrap()).unwrap()];
        let buffer = gpu.allocate(MemoryKind::Vram, 4).unwrap();
        let fill = Transfer::fill(buffer.address(), 4, &[0]).unwrap();
        // The first makes the ring and starts the copy thread.
        let first = runtime.signal(1).unwrap();
        super::copies::transfer(&gpu, &fill, &[], &first).unwrap();
        thread::sleep(Duration::from_millis(20));
        let before = model.count("ioctls");
        let calls = system_calls_of(|| {
            for _ in 0..500 {
                queues
                    .iter()
                    .for_each(|queue| _ = submit(queue, kernel.dispatch(), &done).unwrap());
                // SAFETY: the buffer outlives the wait below.
                unsafe { gpu.transfer(&fill, &[], &done) }.unwrap();
            }
        });
        assert_eq!(calls, 0);
        // The listener may still have been on its way to sleep.
        assert!(model.count("ioctls") - before <= 2);
        finish(&done).unwrap();
    });
}

#[test]
fn waits_that_end_within_the_spin_make_no_system_call_on_any_thread() {
    Machine::new("gfx1100").run(|model| {
        let mut config = Config::new();
        config.spin = Duration::from_secs(60);
        let (runtime, gpu) = start_with(&config);
        let queue = gpu.queue().unwrap();
        // A signal whose last wait was long is not spun on, so each wait has a fresh one.
        let signals: Vec<_> = (0..50).map(|_| runtime.signal(1).unwrap()).collect();
        eventually(|| model.count("WAIT_EVENTS") == 1);
        let before = model.count("ioctls");
        let calls = system_calls_of(|| {
            for done in &signals {
                submit(&queue, empty(), done).unwrap();
                done.wait_for_completion().unwrap();
            }
        });
        assert_eq!((calls, model.count("ioctls") - before), (0, 0));
    });
}

#[test]
fn waits_on_several_signals_yield_only_to_a_thread() {
    Machine::new("gfx1100").options("kernel-ns=2000000").run(|_| {
        let mut config = Config::new();
        config.spin = Duration::from_secs(60);
        let (runtime, gpu) = start_with(&config);
        let (kernel, queue) = (Kernel::load(&gpu).unwrap(), gpu.queue().unwrap());
        let fresh = || [(); 3].map(|()| runtime.signal(1).unwrap());
        let any = |signals: &[Signal]| {
            wait_any(signals.iter().map(|it| it.until(Condition::Equal, 0)), Wait::FOREVER).unwrap()
        };
        let [device_only, mixed, all] = [fresh(), fresh(), fresh()];
        let calls = system_calls_of(|| {
            let start = |done: &Signal| _ = submit(&queue, kernel.dispatch(), done).unwrap();
            device_only.iter().for_each(start);
            any(&device_only);
            start(&mixed[1]);
            any(&mixed);
            all.iter().for_each(start);
            wait_all(all.iter().map(|it| it.until(Condition::Equal, 0)), Wait::FOREVER).unwrap();
        });
        assert_eq!(calls, 0);

        // Once a thread has ended a wait that a GPU could have, the next one yields.
        let [by_thread, by_gpu, gate] = fresh();
        submit(&queue, Barrier::and([gate.handle()]), &by_gpu).unwrap();
        for must_yield in [false, true] {
            let mut looks = 0;
            let calls = system_calls_of(|| {
                let is_done = || {
                    looks += 1;
                    looks > 200
                };
                aqlite_core::wait_until([&*by_thread, &*by_gpu], Wait::FOREVER.active(), is_done)
                    .unwrap();
            });
            assert_eq!(calls > 0, must_yield);
        }
        gate.store(0, Order::Release);
        finish(&by_gpu).unwrap();
    });
}

#[test]
fn an_idle_runtime_leaves_the_driver_alone() {
    Machine::new("gfx1100").options("kernel-ns=5000000").run(|model| {
        let (runtime, gpu) = start();
        let (kernel, queue) = (Kernel::load(&gpu).unwrap(), gpu.queue().unwrap());
        run(&runtime, &queue, kernel.dispatch()).unwrap();
        eventually(|| {
            let before = model.count("ioctls");
            thread::sleep(Duration::from_millis(200));
            model.count("ioctls") == before
        });
    });
}
