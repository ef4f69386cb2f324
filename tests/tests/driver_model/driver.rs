//! The least that it takes to drive the first GPU, a gfx1100, with no runtime.

use aqlite_tests::driver_model::Model;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{io, ptr, thread};

pub const GPU: u64 = 51000;
pub const CREATE_QUEUE: u64 = 0x02;
pub const DESTROY_QUEUE: u64 = 0x03;
pub const SET_MEMORY_POLICY: u64 = 0x04;
pub const CREATE_EVENT: u64 = 0x08;
pub const SET_EVENT: u64 = 0x0A;
pub const WAIT_EVENTS: u64 = 0x0C;
pub const ACQUIRE_VM: u64 = 0x15;
pub const ALLOC: u64 = 0x16;
pub const FREE: u64 = 0x17;
pub const MAP: u64 = 0x18;
pub const UNMAP: u64 = 0x19;
pub const RUNTIME_ENABLE: u64 = 0x25;
/// Writable and executable system memory.
pub const GTT: u64 = 0xC000_0002;

pub const fn pair(low: u64, high: u64) -> u64 {
    low | high << 32
}

/// A word of memory that the test has mapped and never unmaps.
pub fn word(address: u64) -> &'static AtomicU64 {
    // SAFETY: as above; the model's thread and the test share it through atomics.
    unsafe { AtomicU64::from_ptr(address as *mut u64) }
}

pub fn store(address: u64, values: &[u64]) {
    for (index, &value) in values.iter().enumerate().rev() {
        word(address + 8 * index as u64).store(value, SeqCst);
    }
}

/// The case's time limit ends a wait for what never comes.
pub fn until(done: impl Fn() -> bool) {
    while !done() {
        thread::sleep(Duration::from_micros(200));
    }
}

pub fn await_complaint(model: &Model, kind: &str, reason: &str) {
    until(|| !model.log().all(kind).is_empty());
    let log = model.log();
    assert!(log.all(kind)[0].reason.contains(reason), "{log:?}");
}

pub fn map(file: Option<&File>, offset: u64, bytes: u64) -> Result<u64, i32> {
    let (flags, fd) = match file {
        Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
        None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1),
    };
    // SAFETY: makes a new mapping and touches no other.
    let address = unsafe { libc::mmap(ptr::null_mut(), bytes as _, 3, flags, fd, offset as _) };
    checked(address != libc::MAP_FAILED).map(|()| address as u64)
}

fn checked(succeeded: bool) -> Result<(), i32> {
    let error = || io::Error::last_os_error().raw_os_error().unwrap();
    succeeded.then_some(()).ok_or_else(error)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Buffer {
    pub gpu: u64,
    pub cpu: u64,
    pub handle: u64,
}

pub struct Queue {
    pub ring: Buffer,
    pub record: Buffer,
    pub arguments: [u64; 12],
}

pub struct Driver {
    pub kfd: File,
    pub render: File,
}

impl Driver {
    pub fn open() -> Self {
        Self {
            kfd: File::open("/dev/kfd").unwrap(),
            render: File::open("/dev/dri/renderD128").unwrap(),
        }
    }

    pub fn acquired() -> Self {
        let driver = Self::open();
        driver.acquire(&driver.render).unwrap();
        driver.call(SET_MEMORY_POLICY, [0, 0, pair(GPU, 1), 0]).unwrap();
        driver
    }

    pub fn acquire(&self, render: &File) -> Result<(), i32> {
        let arguments = [pair(render.as_raw_fd() as u64, GPU)];
        self.call(ACQUIRE_VM, arguments).map(drop)
    }

    pub fn call<const N: usize>(&self, number: u64, mut words: [u64; N]) -> Result<[u64; N], i32> {
        let request = 0xC000_4B00 | (8 * N as u64) << 16 | number;
        // SAFETY: the request states the size of the array.
        let result = unsafe { libc::ioctl(self.kfd.as_raw_fd(), request, words.as_mut_ptr()) };
        checked(result == 0).map(|()| words)
    }

    pub fn on_gpu(&self, number: u64, handle: u64) -> Result<(), i32> {
        let gpus = [GPU];
        (self.call(number, [handle, gpus.as_ptr() as u64, 1])).map(drop)
    }

    /// Its GPU and CPU addresses differ, so that the model has to translate.
    pub fn buffer(&self, bytes: u64, flags: u64) -> Result<Buffer, i32> {
        static NEXT: AtomicU64 = AtomicU64::new(1 << 32);
        let gpu = NEXT.fetch_add(1 << 28, SeqCst);
        let [_, _, handle, offset, _] = self.call(ALLOC, [gpu, bytes, 0, 0, pair(GPU, flags)])?;
        let cpu = map(Some(&self.render), offset, bytes)?;
        self.on_gpu(MAP, handle)?;
        Ok(Buffer { gpu, cpu, handle })
    }

    pub fn page(&self) -> Buffer {
        self.buffer(4096, GTT).unwrap()
    }

    pub fn signal(&self, value: u64) -> Buffer {
        let signal = self.page();
        store(signal.cpu, &[1, value]);
        signal
    }

    /// The buffers of a queue of type 1 (SDMA) or 2 (AQL), and the arguments that create it.
    pub fn plan_queue(&self, kind: u64) -> Queue {
        let (ring, record) = (self.page(), self.page());
        let save_area = self.buffer(0x2C0_2000, GTT).unwrap();
        for slot in (0..4096).step_by(64) {
            store(ring.cpu + slot, &[kind - 1]);
        }
        store(record.cpu + 72, &[pair(95, 31)]);
        store(record.cpu + 136, &[128]);
        store(record.cpu + 176, &[pair(0, 2)]);
        let arguments = [
            ring.gpu,
            record.gpu + 56,
            record.gpu + 128,
            0,
            pair(4096, GPU),
            pair(kind, 100),
            7,
            self.page().gpu,
            4096,
            save_area.gpu,
            pair(0x2BE_A000, 0xA000),
            0,
        ];
        Queue { ring, record, arguments }
    }

    pub fn queue(&self, kind: u64) -> (Queue, &'static AtomicU64) {
        let queue = self.plan_queue(kind);
        let offset = self.call(CREATE_QUEUE, queue.arguments).unwrap()[3];
        let doorbells = map(Some(&self.kfd), offset & !0x1FFF, 8192).unwrap();
        (queue, word(doorbells + (offset & 0x1FFF)))
    }
}
