//! Signals that processes share.

use crate::support::*;
use Condition::*;
use aqlite_os_linux::os::IpcSignalHandle;
use std::process::Child;

const HANDLE: &str = "AQLITE_TEST_SIGNAL";

/// In the test's own process, starts a peer that gets a new signal. In the peer, runs `peer`.
fn with_peer(runtime: &Runtime, value: i64, peer: impl FnOnce(Signal)) -> Option<(Signal, Child)> {
    let Some(mut command) = aqlite_tests::process::rerun() else {
        let words =
            Vec::from_iter(std::env::var(HANDLE).unwrap().split(' ').map(|it| it.parse().unwrap()));
        peer(runtime.attach_signal(&IpcSignalHandle(words.try_into().unwrap())).unwrap());
        return None;
    };
    let signal = runtime.ipc_signal(value).unwrap();
    let words = signal.ipc_handle().unwrap().0.map(|word| word.to_string()).join(" ");
    Some((signal, command.env(HANDLE, words).stdout(std::process::Stdio::null()).spawn().unwrap()))
}

#[test]
fn two_processes_wake_each_others_sleeping_waits() {
    with(
        |it| it.spin = Duration::ZERO,
        |runtime| {
            let play = |signal: &Signal, first: i64| {
                for turn in (first..300).step_by(2) {
                    signal.wait(Equal, turn, Wait::FOREVER).unwrap();
                    signal.fetch_add(1, Order::Release);
                }
            };
            let Some((signal, mut peer)) = with_peer(runtime, 0, |it| play(&it, 1)) else { return };
            play(&signal, 0);
            assert!(peer.wait().unwrap().success());
            assert_eq!(
                signal.wait(Equal, 301, MOMENT),
                Err(Error::Timeout),
                "the peer's end is no failure"
            );
        },
    );
}

#[test]
fn a_peers_packets_complete_and_fail_the_signal_for_barriers_handlers_and_waits() {
    threaded(|runtime| {
        let Some((signal, mut peer)) = with_peer(runtime, 2, |signal| {
            let queue = runtime.queue().unwrap();
            submit(&queue, Barrier::and([]).completion(signal.handle()));
            submit(
                &queue,
                KernelDispatch::new(KernelObject(1), Grid::SINGLE).completion(signal.handle()),
            );
            eventually(|| signal.load(Order::Acquire) == 7);
            assert_eq!(signal.failure(), None);
        }) else {
            return;
        };
        let (queue, (sender, outcomes)) = (runtime.queue().unwrap(), std::sync::mpsc::channel());
        runtime.add_handler(&signal, Equal, 0, move |it| sender.send(it).is_err()).unwrap();
        submit(&queue, Barrier::and([signal.handle()]));
        assert_eq!(
            (completion(&signal), signal.load(Order::Relaxed)),
            (Err(Error::InvalidKernel), 1)
        );
        assert_eq!(outcomes.recv_timeout(PATIENCE), Ok(Err(Error::InvalidKernel)));
        eventually(|| queue.fault() == Some(Error::DependencyFailed));
        signal.store(7, Order::Release);
        assert!(peer.wait().unwrap().success());
    });
}

#[test]
fn a_runtime_in_poll_mode_sees_a_peers_writes() {
    threaded(|writer| {
        let (polled, signal) = (runtime(|it| it.poll_mode = true), writer.ipc_signal(1).unwrap());
        let attached = polled.attach_signal(&signal.ipc_handle().unwrap()).unwrap();
        let (calls, count) = counter();
        polled.add_handler(&attached, Equal, 0, move |_| count.fetch_add(1, SeqCst) > 0).unwrap();
        while polled.poll() {}
        open(&signal);
        while polled.poll() {}
        assert_eq!(calls.load(SeqCst), 1);
    });
}

#[test]
fn stale_and_made_up_handles_are_refused_and_nothing_is_left_open() {
    alone(|| {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let (before, runtime) = (descriptors(), runtime(|_| ()));
        assert_eq!(runtime.signal(0).unwrap().ipc_handle(), None);
        let signals = Vec::from_iter((0..MAX_IPC_SIGNALS).map(|_| runtime.ipc_signal(5).unwrap()));
        assert_eq!(runtime.ipc_signal(0).err(), Some(Error::TooManySignals));
        let (kept, stale) = (signals[0].clone(), signals[1].ipc_handle().unwrap());
        drop(signals);
        eventually(|| descriptors() == before + 1);
        let altered = (0..8).map(|word| {
            let mut handle = kept.ipc_handle().unwrap();
            // No process has such an id. The next one up may be a thread of this process.
            handle.0[word] ^= 1 << 23;
            handle
        });
        for handle in altered.chain([stale, IpcSignalHandle([0; 8])]) {
            assert_eq!(runtime.attach_signal(&handle).err(), Some(Error::StaleHandle));
        }
        let again = runtime.attach_signal(&kept.ipc_handle().unwrap()).unwrap();
        assert_eq!(again.load(Order::Relaxed), 5);
        drop((runtime, kept, again));
        assert_eq!(descriptors(), before);
    });
}
