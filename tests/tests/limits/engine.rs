use crate::{all_of, runtime};
use aqlite_os_linux::*;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

fn with_workers(workers: u32) -> Runtime {
    let mut config = Config::new();
    (config.workers, config.stack_bytes) = (workers, 1 << 20);
    Runtime::with_config(&config).unwrap()
}

#[test]
fn a_kibi_of_workers() {
    let (runtime, groups) = (with_workers(1024), AtomicU64::new(0));
    let queue = runtime.queue().unwrap();
    queue.run(Grid::new_1d(4096, 1), |_| _ = groups.fetch_add(1, SeqCst)).unwrap();
    assert_eq!(groups.into_inner(), 4096);
}

#[test]
fn as_many_dispatches_of_a_queue_run_at_once_as_there_are_workers() {
    static STARTED: AtomicU64 = AtomicU64::new(0);
    static OPEN: AtomicBool = AtomicBool::new(false);
    extern "C" fn linger(_: &mut Workgroup<'_>, _: *mut std::ffi::c_void) {
        STARTED.fetch_add(1, SeqCst);
        while !OPEN.load(SeqCst) {
            thread::sleep(Duration::from_millis(10));
        }
    }
    let runtime = with_workers(66);
    let (queue, done) = (runtime.queue().unwrap(), runtime.signal(70).unwrap());
    let kernel = runtime.register_kernel(linger, std::ptr::null_mut()).unwrap();
    let packet = abi::KernelDispatch::new(kernel, Grid::SINGLE).completion(done.handle());
    unsafe { queue.submit(&[packet.into(); 70]) }.unwrap();
    while STARTED.load(SeqCst) < 66 {
        thread::sleep(Duration::from_millis(1));
    }
    thread::sleep(Duration::from_millis(100));
    let started = STARTED.load(SeqCst);
    OPEN.store(true, SeqCst);
    assert_eq!((started, done.wait_for_completion(), STARTED.load(SeqCst)), (66, Ok(()), 70));
}

#[test]
fn a_full_ring_of_a_mebi_of_packets() {
    let runtime = runtime();
    let queue = runtime.queue_with(&QueueOptions::with_size(1 << 20)).unwrap();
    let [gate, done] = [1, 1 << 20].map(|value| runtime.signal(value).unwrap());
    let packet = abi::Barrier::and([gate.handle()]).completion(done.handle());
    let (ids, cause) = all_of(|| unsafe { queue.core().try_submit(&[packet.into()]) });
    assert_eq!((ids.len(), cause), (1 << 20, Error::WouldBlock));
    gate.store(0, Order::Release);
    done.wait_for_completion().unwrap();
}

#[test]
fn a_scope_of_256_kibibytes() {
    fn launch<const BYTES: usize>(queue: &Queue, times: u64) -> Result<u64> {
        let (ran, held) = (&AtomicU64::new(0), [1u8; BYTES]);
        let count = move |_: &mut Workgroup| _ = ran.fetch_add(held[BYTES - 1].into(), SeqCst);
        queue.scope(|scope| (0..times).try_for_each(|_| scope.launch(Grid::SINGLE, count)))?;
        Ok(ran.load(SeqCst))
    }
    let test = || {
        let runtime = runtime();
        let queue = runtime.queue().unwrap();
        assert_eq!(launch::<{ 255 << 10 }>(&queue, 5), Ok(5));
        assert_eq!(launch::<{ 256 << 10 }>(&queue, 1), Err(Error::ClosureTooLarge));
        assert_eq!(launch::<1024>(&queue, 1000), Ok(1000));
    };
    thread::Builder::new().stack_size(32 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn a_signal_handle_stays_stale_for_256_more_destructions() {
    let runtime = runtime();
    let stale = runtime.create_signal(0).unwrap();
    runtime.destroy_signal(stale).unwrap();
    for _ in 0..256 {
        let newer = runtime.create_signal(0).unwrap();
        assert_ne!(newer, stale);
        runtime.destroy_signal(newer).unwrap();
    }
}

#[test]
fn a_queue_pointer_stays_stale_for_16_more_destructions() {
    let runtime = runtime();
    let address = || runtime.queue().unwrap().core().abi();
    let stale = address();
    (0..16).for_each(|_| assert_ne!(address(), stale));
}

#[test]
fn a_stack_of_eight_mebibytes() {
    fn descend(top: usize) -> usize {
        let frame = std::hint::black_box([0u8; 4096]);
        let depth = top - frame.as_ptr().addr();
        std::hint::black_box(if depth < (8 << 20) - (64 << 10) { descend(top) } else { depth })
    }
    let (runtime, depth) = (runtime(), AtomicU64::new(0));
    let kernel = |it: &mut Workgroup| depth.store(descend((&raw const *it).addr()) as u64, SeqCst);
    runtime.queue().unwrap().run(Grid::SINGLE, kernel).unwrap();
    assert!(depth.into_inner() >= (8 << 20) - (64 << 10));
}

#[test]
fn soft_queues_of_one_packet_to_a_mebi() {
    let runtime = runtime();
    let doorbell = runtime.signal(-1).unwrap();
    let soft = |size: u32| runtime.soft_queue(&QueueOptions::with_size(size), &doorbell);
    assert_eq!([0, 1 << 21].map(|size| soft(size).err()), [Some(Error::InvalidSize); 2]);
    for size in [1, 1 << 20] {
        let (queue, mut consumer) = soft(size).unwrap();
        let (ids, cause) = all_of(|| queue.core().try_reserve(1).map(drop));
        assert_eq!((ids.len(), cause), (size as usize, Error::WouldBlock));
        assert_eq!(all_of(|| consumer.pop(Wait::NONE)).0.len(), ids.len());
    }
}

#[test]
fn four_kibi_of_samples() {
    let runtime = runtime();
    let options = sampling::SamplingOptions::every_microseconds(100);
    let sampler = runtime.sampler(&options, |_| ()).unwrap();
    sampler.start().unwrap();
    // The callback takes none, so it is left with one delivery while the next fills.
    runtime.queue().unwrap().run(Grid::SINGLE, |_| while sampler.counts().lost == 0 {}).unwrap();
    sampler.stop().and_then(|()| sampler.flush()).unwrap();
    let counts = sampler.counts();
    assert!((4096..=2 * 4096).contains(&counts.buffered), "{counts:?}");
    assert_eq!(counts.attempted, counts.buffered + counts.lost);
}

#[test]
fn the_address_space_of_a_runtime_and_of_an_intercept_queue() {
    let mebibytes = || {
        let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
        pages.split(' ').next().unwrap().parse::<u64>().unwrap() >> 8
    };
    let (before, runtime, with_runtime) = (mebibytes(), runtime(), mebibytes());
    assert!((450..550).contains(&(with_runtime - before)), "{}", with_runtime - before);
    let intercept = || runtime.intercept(runtime.queue().unwrap()).unwrap();
    let (_with_threads, before) = (intercept(), mebibytes());
    let queues = [(); 16].map(|()| intercept());
    assert_eq!((mebibytes() - before) / queues.len() as u64, 4);
}
