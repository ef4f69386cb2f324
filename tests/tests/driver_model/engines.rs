use crate::driver::*;
use aqlite_tests::driver_model::{Machine, Model};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// An AQL queue with a kernel that takes 16 bytes of arguments.
struct Bench {
    driver: Driver,
    queue: Queue,
    doorbell: &'static AtomicU64,
    inactive: Buffer,
    code: Buffer,
    arguments: Buffer,
}

impl Bench {
    fn run(case: impl FnOnce(&Self, &Model)) {
        Self::run_on(Driver::acquired, case);
    }

    fn run_on(open: fn() -> Driver, case: impl FnOnce(&Self, &Model)) {
        Machine::new("gfx1100").tolerant().run(|model| {
            let driver = open();
            let (queue, doorbell) = driver.queue(2);
            let (inactive, code, arguments) = (driver.signal(0), driver.page(), driver.page());
            store(queue.record.cpu + 192, &[inactive.gpu]);
            store(code.cpu, &[0, 16, 256]);
            let bench = Self { driver, queue, doorbell, inactive, code, arguments };
            case(&bench, model);
        });
    }

    /// Returns the value of the packet's completion signal.
    fn submit(&self, mut packet: [u64; 8]) -> &'static AtomicU64 {
        let signal = self.driver.signal(1);
        packet[7] = signal.gpu;
        let id = word(self.queue.record.cpu + 56).fetch_add(1, SeqCst);
        store(self.queue.ring.cpu + 64 * id, &packet);
        self.doorbell.store(id, SeqCst);
        word(signal.cpu + 8)
    }

    fn dispatch(&self, private_bytes: u64) -> [u64; 8] {
        let (code, arguments) = (self.code.gpu, self.arguments.gpu);
        let start = pair(0x1_0002, 0x1_0040);
        let sizes = [pair(1, 64), pair(1, 1), private_bytes];
        [start, sizes[0], sizes[1], sizes[2], code, arguments, 0, 0]
    }

    fn await_code(&self, code: u64) {
        until(|| word(self.inactive.cpu + 8).load(SeqCst) == code);
    }
}

fn await_zero(value: &AtomicU64) {
    until(|| value.load(SeqCst) == 0);
}

#[test]
fn dispatches_are_recorded_and_overlap_unless_ordered() {
    Bench::run(|bench, model| {
        let mut seconds = [1000, 0, 0].into_iter();
        model.set_kernel(move |_, _| Duration::from_secs(seconds.next().unwrap()));
        store(bench.arguments.cpu, &[0x0201, 3]);
        let slow = bench.submit(bench.dispatch(0));
        await_zero(bench.submit(bench.dispatch(0)));
        let ordered = bench.submit([0x103, 0, 0, 0, 0, 0, 0, 0]);
        std::thread::sleep(Duration::from_millis(20));
        assert_eq!((slow.load(SeqCst), ordered.load(SeqCst)), (1, 1));
        assert_eq!(model.log().all("dispatch")[0].arguments()[..9], [1, 2, 0, 0, 0, 0, 0, 0, 3]);
    });
}

#[test]
fn a_dispatch_without_a_memory_policy_is_a_violation() {
    let without_policy = || {
        let driver = Driver::open();
        driver.acquire(&driver.render).unwrap();
        driver
    };
    Bench::run_on(without_policy, |bench, model| {
        bench.submit(bench.dispatch(0));
        await_complaint(model, "violation", "SET_MEMORY_POLICY");
    });
    Bench::run(|bench, model| {
        await_zero(bench.submit(bench.dispatch(0)));
        assert_eq!(model.count("violations"), 0);
    });
}

#[test]
fn scratch_is_requested_and_must_be_mapped() {
    for (bytes, faults) in [(6 * 1024, 0), (4096, 1)] {
        Bench::run(|bench, model| {
            let done = bench.submit(bench.dispatch(16));
            bench.await_code(1);
            let scratch = bench.driver.buffer(bytes, GTT).unwrap().gpu;
            let tmpring = 4 << 12 | 1;
            let fields = [pair(128, tmpring), scratch | 1 << 62, 0, scratch];
            store(bench.queue.record.cpu + 136, &fields);
            store(bench.inactive.cpu + 8, &[0]);
            until(|| done.load(SeqCst) == 0 || model.count("faults") != 0);
            assert_eq!((model.count("faults"), done.load(SeqCst)), (faults, faults));
        });
    }
}

#[test]
fn bad_packets_stall_with_their_code() {
    for (start, code) in [(2, 0x2), (pair(0x1_0002, 2048), 0x40), (4, 0x20), (0, 0x100)] {
        Bench::run(|bench, _| {
            let mut packet = bench.dispatch(0);
            packet[0] = start;
            let done = bench.submit(packet);
            bench.await_code(code);
            assert_eq!(done.load(SeqCst), 1);
        });
    }
}

#[test]
fn a_fault_reaches_its_event() {
    Bench::run(|bench, _| {
        let event = bench.driver.call(CREATE_EVENT, [0, pair(0, 8), 0, 0]).unwrap()[3];
        let mut packet = bench.dispatch(0);
        packet[5] = 0x7000_1230;
        bench.submit(packet);
        let mut entry = [0, 0, 0, 0, 0, event];
        let wait = [entry.as_mut_ptr() as u64, 1, u32::MAX.into()];
        bench.driver.call(WAIT_EVENTS, wait).unwrap();
        assert_eq!(entry[..4], [1, 0, 0x7000_1000, GPU]);
    });
}

#[test]
fn what_hardware_would_not_survive_is_a_violation() {
    Bench::run(|bench, model| {
        bench.doorbell.store(0, SeqCst);
        await_complaint(model, "violation", "its write index is 0");
    });
    Bench::run(|bench, model| {
        await_zero(bench.submit(bench.dispatch(0)));
        store(bench.code.cpu + 256, &[1]);
        bench.submit(bench.dispatch(0));
        await_complaint(model, "violation", "stale instructions");
    });
    Bench::run(|bench, model| {
        let controls = *model;
        model.set_kernel(move |_, _| {
            controls.pause(true);
            Duration::ZERO
        });
        bench.submit(bench.dispatch(0));
        until(|| model.count("packets") == 1);
        store(bench.arguments.cpu, &[1]);
        model.pause(false);
        await_complaint(model, "violation", "changed while it ran");
    });
}

#[test]
fn sdma_copies_and_rejects_a_cut_packet() {
    Machine::new("gfx1100").tolerant().run(|model| {
        let driver = Driver::acquired();
        let (queue, doorbell) = driver.queue(1);
        let data = driver.page();
        let submit = |end| {
            store(queue.record.cpu + 56, &[end]);
            doorbell.store(end, SeqCst);
        };
        store(data.cpu, &[0x1122_3344]);
        let nop_then_copy = [pair(0, 1), 2, data.gpu, data.gpu + 8, 1];
        store(queue.ring.cpu, &nop_then_copy);
        submit(32);
        until(|| word(queue.record.cpu + 128).load(SeqCst) == 32);
        assert_eq!(word(data.cpu + 8).load(SeqCst), 0x22_3344);
        submit(40);
        await_complaint(model, "violation", "unfinished packet");
    });
}
