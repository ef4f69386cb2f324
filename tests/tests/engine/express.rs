//! Dispatches of one workgroup that follow a run of short ones, so that one worker keeps the ring to itself.

use crate::support::*;
use aqlite_core::Bounds;

const RUN_UP: usize = 200;

/// Submits a run of empty dispatches and then `packets`, all behind one doorbell.
fn after_run_up(runtime: &Runtime, queue: &Queue, packets: &[KernelDispatch]) {
    let empty = KernelDispatch::new(kernel(runtime, |_| ()), Grid::SINGLE).ordered();
    let all = [empty; RUN_UP].into_iter().chain(packets.iter().copied()).map(Packet::from);
    unsafe { queue.submit(&all.collect::<Vec<_>>()) }.unwrap();
}

fn single(runtime: &Runtime, body: impl Fn(&mut Workgroup) + Sync + 'static) -> KernelDispatch {
    KernelDispatch::new(kernel(runtime, body), Grid::SINGLE)
}

#[test]
fn a_kernel_gets_its_shape_arguments_and_memory() {
    threaded(|runtime| {
        let (queue, done) = (sized(runtime, 256), runtime.signal(1).unwrap());
        let seen = Mutex::new(Vec::<(Bounds, [u32; 3], u64, usize)>::new());
        let note = kernel(runtime, |it| {
            let facts = (**it, it.groups(), it.packet_id(), it.group_memory().len());
            unsafe { &*it.arguments::<Mutex<Vec<_>>>() }.lock().unwrap().push(facts);
        });
        let shaped = |grid| KernelDispatch::new(note, grid).arguments(&seen).ordered();
        let one = shaped(Grid::new_3d([3, 4, 5], [8, 4, 6])).group_memory(100);
        let two = shaped(Grid::new_2d([1, 2], [1, 1])).completion(done.handle());
        after_run_up(runtime, &queue, &[one, two]);
        completion(&done).unwrap();
        let (seen, whole) =
            (seen.lock().unwrap(), Bounds { id: [0; 3], start: [0; 3], size: [3, 4, 5] });
        assert_eq!((seen.len(), seen[0]), (3, (whole, [1; 3], RUN_UP as u64, 100)));
    });
}

#[test]
fn a_trap_or_a_malformed_packet_stops_the_queue_there() {
    threaded(|runtime| {
        let log = Log::new(runtime);
        let shaped = |grid| KernelDispatch::new(log.dispatch(0).kernel_object, grid);
        let mut unfenced = log.dispatch(0);
        unfenced.header.0 |= 0b11 << 9;
        let mut options = QueueOptions::with_size(256);
        options.max_workgroup_size = 256;
        for (packet, cause) in [
            (single(runtime, |group| group.trap()), Error::KernelTrap),
            (unfenced, Error::InvalidPacket),
            (shaped(Grid::new_1d(0, 1)), Error::InvalidGrid),
            (shaped(Grid::new_1d(1, 257)), Error::InvalidWorkgroup),
            (log.dispatch(0).group_memory((64 << 10) + 1), Error::GroupMemoryTooLarge),
            (KernelDispatch::new(KernelObject(0x1000), Grid::SINGLE), Error::InvalidKernel),
            (log.dispatch(0).completion(SignalHandle(0x1000)), Error::InvalidSignal),
        ] {
            let (queue, done) = (runtime.queue_with(&options).unwrap(), runtime.signal(1).unwrap());
            after_run_up(runtime, &queue, &[packet, log.dispatch(1).completion(done.handle())]);
            assert_eq!((completion(&done), queue.fault()), (Err(cause), Some(cause)));
            assert_eq!((log.seen(), queue.close()), (vec![], 2));
        }
    });
}

#[test]
fn unregistering_closing_and_ordered_packets_wait_for_a_running_dispatch() {
    let waits: [fn(&Runtime, &Queue, KernelObject); _] = [
        |runtime, _, kernel| runtime.unregister_kernel(kernel).unwrap(),
        |_, queue, _| _ = queue.close(),
        |runtime, queue, _| drain(runtime, queue),
    ];
    threaded(move |runtime| {
        for wait in waits {
            let (queue, (stage, step)) = (sized(runtime, 256), counter());
            let slow = single(runtime, move |_| {
                step.store(1, SeqCst);
                thread::sleep(MOMENT);
                step.store(2, SeqCst);
            });
            after_run_up(runtime, &queue, &[slow]);
            eventually(|| stage.load(SeqCst) > 0);
            wait(runtime, &queue, slow.kernel_object);
            assert_eq!(stage.load(SeqCst), 2);
        }
    });
}

#[test]
fn another_worker_takes_over_from_one_that_is_stuck_in_a_kernel() {
    threaded(|runtime| {
        let (queue, (opened, opener)) = (sized(runtime, 256), counter());
        let stuck = single(runtime, move |_| eventually(|| opened.load(SeqCst) == 1));
        let helper = single(runtime, move |_| opener.store(1, SeqCst));
        after_run_up(runtime, &queue, &[stuck, helper]);
        drain(runtime, &queue);
    });
}

#[test]
fn another_queue_gets_the_only_worker_after_the_dispatch_that_is_running() {
    with(
        |it| it.workers = 1,
        |runtime| {
            for priority in [Priority::Normal, Priority::High] {
                let (log, busy, other) =
                    (Log::new(runtime), sized(runtime, 256), sized(runtime, 4));
                other.set_priority(priority).unwrap();
                let first = log.dispatch(0);
                let feed = single(runtime, move |_| _ = submit(&other, first));
                after_run_up(runtime, &busy, &[feed, log.dispatch(1), log.dispatch(2)]);
                drain(runtime, &busy);
                assert_eq!(log.seen(), up_to(3));
            }
        },
    );
}

#[test]
fn profiling_a_hook_and_a_cu_mask_still_apply() {
    threaded(|runtime| {
        let (queue, done) = (sized(runtime, 256), runtime.signal(1).unwrap());
        queue.set_profiling(true);
        after_run_up(runtime, &queue, &[single(runtime, |_| ()).completion(done.handle())]);
        assert!(completion(&done).is_ok() && done.timestamps().is_some());

        let ((calls, count), mut options) = (counter(), QueueOptions::with_size(256));
        options.dispatch_hook = Some(kernel(runtime, move |_| _ = count.fetch_add(1, SeqCst)));
        let hooked = runtime.queue_with(&options).unwrap();
        after_run_up(runtime, &hooked, &[]);
        drain(runtime, &hooked);
        assert_eq!(calls.load(SeqCst), RUN_UP as u64);

        for (unit, core) in cores().into_iter().enumerate().take(2) {
            let (queue, (seen, note)) = (sized(runtime, 256), counter());
            let masked = queue.clone();
            let mask = single(runtime, move |_| masked.set_cu_mask(&[1 << unit]).unwrap());
            let look = single(runtime, move |_| note.store((cores() == [core]).into(), SeqCst));
            after_run_up(runtime, &queue, &[mask, look.ordered()]);
            drain(runtime, &queue);
            assert_eq!(seen.load(SeqCst), 1);
        }
    });
}
