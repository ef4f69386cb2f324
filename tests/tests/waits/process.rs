//! What the rest of the process sees of waits and faults, and does to them.

use crate::support::*;
use aqlite_core::{Hub, Platform};
use std::sync::atomic::AtomicU32;

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[test]
fn a_fault_is_logged_once_unless_a_callback_takes_it() {
    alone(|| {
        log::set_hook(Some(|_, line| LINES.lock().unwrap().push(line.to_string())));
        let runtime = runtime(|it| it.overflow_packets = 1);
        let fault = |queue: Queue, size: u32| {
            let malformed = KernelDispatch::new(KernelObject(1), Grid::new_1d(size, 1));
            let packets = [Barrier::and([]).into(), malformed.into(), malformed.into()];
            unsafe { queue.submit(&packets) }.unwrap();
            eventually(|| queue.core().fault().is_some());
            (queue.id(), queue.close(), std::mem::take(&mut *LINES.lock().unwrap()))
        };
        for make in [sized, intercepted] {
            let (id, _, lines) = fault(make(&runtime, 8), 0);
            let [line] = &lines[..] else { panic!("{lines:?}") };
            assert!(line.starts_with(&format!("queue {id} faulted")), "{line}");
            assert!(line.ends_with(&Error::InvalidGrid.to_string()), "{line}");

            let queue = make(&runtime, 8);
            queue.on_error(|_| ()).unwrap();
            assert_eq!(fault(queue, 0).2, [""; 0]);
        }

        let queue = intercepted(&runtime, 8);
        unsafe { queue.attach(|packets, writer| _ = writer.write(&[packets[0]; 2])) }.unwrap();
        let (id, _, lines) = fault(queue, 1);
        assert_eq!(lines, [format!("queue {id} faulted at packet 0: {}", Error::RewriteTooLarge)]);
    });
}

/// Makes `membarrier` fail on this thread, and on those that it starts.
fn refuse_membarrier() {
    use libc::*;
    let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier as u32, 1),
        step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM as u32, 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0),
    ];
    let program = sock_fprog { len: 4, filter: filter.as_mut_ptr() };
    assert_eq!(unsafe { prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) }, 0);
    assert_eq!(unsafe { prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) }, 0);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "QEMU's user mode has no seccomp")]
fn a_filter_that_refuses_membarrier_later_is_noticed_and_loses_no_wake_up() {
    alone(|| {
        log::set_level(Some(log::Level::Warn));
        log::set_hook(Some(|_, line| LINES.lock().unwrap().push(line.to_string())));
        let runtime = runtime(|it| it.spin = Duration::ZERO);
        let signal = runtime.signal(0).unwrap();
        refuse_membarrier();
        let play = |first: i64| {
            for turn in (first..400).step_by(2) {
                signal.wait(Condition::Equal, turn, Wait::FOREVER).unwrap();
                signal.store(turn + 1, Order::Release);
            }
        };
        thread::scope(|threads| _ = [0, 1].map(|first| threads.spawn(move || play(first))));
        assert!(matches!(&LINES.lock().unwrap()[..], [line] if line.contains("membarrier")));
    });
}

/// A core on which nothing else runs until the caller sleeps, as under `SCHED_FIFO`.
struct RealTime {
    clock: AtomicU64,
}

static CORE: RealTime = RealTime { clock: AtomicU64::new(0) };
static HUB: Hub = Hub::new(&CORE).with_host(&CORE);
static SIGNAL: aqlite_core::Signal = aqlite_core::Signal::new(&HUB, 1);

unsafe impl Platform for RealTime {
    fn now(&self) -> u64 {
        self.clock.fetch_add(1000, SeqCst)
    }

    fn thread_id(&self) -> usize {
        1
    }

    fn wait(&self, _: &AtomicU32, _: u32, _: Deadline) {
        SIGNAL.complete(None);
    }
}

impl aqlite_core::Host for RealTime {
    fn yields_to_all(&self) -> bool {
        false
    }
}

#[test]
fn an_active_wait_on_a_real_time_thread_lets_others_run() {
    let wait =
        |nanoseconds| SIGNAL.wait(Condition::Equal, 0, Wait::nanoseconds(nanoseconds).active());
    assert_eq!([wait(900_000), wait(2_000_000)], [Err(Error::Timeout), Ok(0)]);
}
