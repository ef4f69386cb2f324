//! The emulator as an agent: queues, signals, sampling, and memory that goes away.

use aqlite_emulator::MAX_DISPATCHES;
use aqlite_os_linux::abi::{KernelDispatch, KernelObject, Packet};
use aqlite_os_linux::sampling::SamplingOptions;
use aqlite_os_linux::system::{Agent, PoolKind, System, SystemConfig};
use aqlite_os_linux::{Condition, Error, Grid, Queue, QueueOptions, Signal};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(60);

/// Each work-item adds one to the first word of its arguments, and spins until the second is set.
#[rustfmt::skip]
const COUNT_AND_WAIT: [u32; 9] = [
    0x7e020280, // v_mov_b32 v1, 0
    0x7e040281, // v_mov_b32 v2, 1
    0xdcd60000, 0x00000201, // global_atomic_add_u32 v1, v2, s[0:1]
    0xdc524004, 0x02000001, // global_load_b32 v2, v1, s[0:1] offset:4 glc
    0x7c940480, // v_cmp_eq_u32 vcc_lo, 0, v2
    0xbfa4fffc, // s_cbranch_vccnz -4
    0xbfb00000, // s_endpgm
];

/// Adds -1 to the value of the signal whose address is that of its arguments.
#[rustfmt::skip]
const COMPLETE_SIGNAL: [u32; 6] = [
    0x7e020280, // v_mov_b32 v1, 0
    0x7e0402c1, // v_mov_b32 v2, -1
    0x7e0602c1, // v_mov_b32 v3, -1
    0xdd0e0008, 0x00000201, // global_atomic_add_u64 v1, v[2:3], s[0:1] offset:8
    0xbfb00000, // s_endpgm
];

struct Fixture<'a> {
    system: &'a System,
    gpu: &'a Agent,
    queue: Queue,
}

impl Fixture<'_> {
    fn allocate(&self, words: &[u32]) -> &[AtomicU32] {
        let pool = self.system.host_pool(PoolKind::Fine).unwrap();
        let address = self.system.allocate(pool, size_of_val(words), false).unwrap();
        // SAFETY: the allocation is new, and no test uses it once it is freed.
        let copy: &[AtomicU32] =
            unsafe { std::slice::from_raw_parts(address as *const _, words.len()) };
        copy.iter().zip(words).for_each(|(to, &word)| to.store(word, SeqCst));
        copy
    }

    /// The kernel starts with its arguments' address in `s[0:1]`.
    fn kernel(&self, code: &[u32]) -> KernelObject {
        let mut descriptor = [0; 16];
        (descriptor[4], descriptor[13], descriptor[14]) = (64, 2 << 1, 1 << 10 | 1 << 3);
        KernelObject(self.allocate(&[&descriptor, code].concat()).as_ptr().addr() as u64)
    }

    fn submit(&self, packet: KernelDispatch) -> Signal {
        let done = self.system.runtime().signal(1).unwrap();
        // SAFETY: the emulator checks every address that the packet leads to.
        unsafe { self.queue.submit(&[packet.completion(done.handle()).into()]) }.unwrap();
        done
    }

    /// Starts `COUNT_AND_WAIT`, and returns once all of its work-items are waiting.
    fn start_waiting(&self) -> (KernelObject, &[AtomicU32], Signal) {
        let (kernel, words) = (self.kernel(&COUNT_AND_WAIT), self.allocate(&[0, 0]));
        let done = self
            .submit(KernelDispatch::new(kernel, Grid::new_1d(300, 64)).arguments(words.as_ptr()));
        while words[0].load(SeqCst) < 300 {
            assert_eq!(self.queue.fault(), None);
            std::thread::yield_now();
        }
        (kernel, words, done)
    }
}

fn with_emulator(test: impl FnOnce(&Fixture)) {
    let system = &System::new(&SystemConfig::new()).unwrap();
    let gpu = aqlite_emulator::add(system, "gfx1100").unwrap();
    test(&Fixture { system, gpu, queue: system.create_queue(gpu, &QueueOptions::new()).unwrap() });
}

#[test]
fn only_known_processors_are_emulated() {
    let system = System::new(&SystemConfig::new()).unwrap();
    assert_eq!(aqlite_emulator::add(&system, "gfx90a").err(), Some(Error::InvalidArgument));
    let info = aqlite_emulator::add(&system, "gfx1102").unwrap().info();
    assert_eq!(info.isa.to_string(), "amdgcn-amd-amdhsa--gfx1102");
}

#[test]
fn a_waiting_kernel_lets_other_queues_run_and_sees_the_host() {
    with_emulator(|it| {
        let (_, words, done) = it.start_waiting();
        let queue = it.system.create_queue(it.gpu, &QueueOptions::new()).unwrap();
        let signal = it.system.runtime().signal(1).unwrap();
        let packet =
            KernelDispatch::new(it.kernel(&COMPLETE_SIGNAL), Grid::SINGLE).arguments(signal.abi());
        // SAFETY: the emulator checks every address that the packet leads to.
        unsafe { queue.submit(&[packet.into()]) }.unwrap();
        signal.wait(Condition::Equal, 0, PATIENCE).unwrap();
        words[1].store(1, SeqCst);
        done.wait(Condition::Equal, 0, PATIENCE).unwrap();
    });
}

#[test]
fn closing_its_queue_stops_an_endless_kernel() {
    with_emulator(|it| {
        let done = it.start_waiting().2;
        it.queue.close();
        assert!(done.failure().is_some());
    });
}

#[test]
fn memory_that_is_freed_under_a_kernel_faults_it() {
    with_emulator(|it| {
        let (_, words, done) = it.start_waiting();
        // SAFETY: only the emulator still uses it, and that is what is tested.
        unsafe { it.system.free(words.as_ptr().addr()) }.unwrap();
        assert!(done.wait(Condition::Equal, 0, PATIENCE).is_err());
        assert_eq!(it.queue.fault(), Some(Error::MemoryFault));
    });
}

#[test]
fn a_kernel_cannot_write_the_rest_of_a_signal() {
    with_emulator(|it| {
        let signal = it.system.runtime().signal(1).unwrap();
        let packet = KernelDispatch::new(it.kernel(&COMPLETE_SIGNAL), Grid::SINGLE);
        let done = it.submit(packet.arguments(signal.abi().wrapping_byte_add(8)));
        assert!(done.wait(Condition::Equal, 0, PATIENCE).is_err());
        assert_eq!(it.queue.fault(), Some(Error::MemoryFault));
    });
}

#[test]
fn dispatches_past_the_limit_wait_and_none_is_lost() {
    with_emulator(|it| {
        let count = MAX_DISPATCHES as u32 + 8;
        let (words, done) =
            (it.allocate(&[0, 0]), it.system.runtime().signal(count.into()).unwrap());
        let packet = KernelDispatch::new(it.kernel(&COUNT_AND_WAIT), Grid::SINGLE);
        let packet: Packet = packet.arguments(words.as_ptr()).completion(done.handle()).into();
        let queues = (0..count)
            .map(|_| it.system.create_queue(it.gpu, &QueueOptions::with_size(4)).unwrap());
        let queues: Vec<Queue> = queues.collect();
        // SAFETY: the emulator checks every address that the packet leads to.
        queues.iter().for_each(|queue| _ = unsafe { queue.submit(&[packet]) }.unwrap());
        while words[0].load(SeqCst) < MAX_DISPATCHES as u32 {
            std::thread::yield_now();
        }
        assert_eq!(words[0].load(SeqCst), MAX_DISPATCHES as u32);
        words[1].store(1, SeqCst);
        done.wait(Condition::Equal, 0, PATIENCE).unwrap();
        assert_eq!(words[0].load(SeqCst), count);
    });
}

#[test]
fn samples_are_of_the_emulated_program_counter() {
    with_emulator(|it| {
        let (kernel, ..) = it.start_waiting();
        let (sender, samples) = mpsc::channel();
        let sampler = it
            .system
            .sampler(it.gpu, &SamplingOptions::every_microseconds(1000), move |samples| {
                samples.for_each(|sample| _ = sender.send(sample));
            })
            .unwrap();
        sampler.start().unwrap();
        let sample = samples.recv_timeout(PATIENCE).unwrap();
        drop(sampler);
        let code = kernel.0 + 64..kernel.0 + 64 + size_of_val(&COUNT_AND_WAIT) as u64;
        assert!(
            code.contains(&sample.pc) && sample.workgroup[0] < 5 && sample.exec_mask != 0,
            "{sample:?}"
        );
    });
}
