//! A machine for tests, and random instructions.
#![allow(dead_code, reason = "each test target uses a part")]

pub mod encodings;

use aqlite_core::abi::{Grid, KernelDispatch, KernelObject};
use aqlite_core::code_object::CodeObject;
use aqlite_emulator::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const PAGE: usize = 4096;

/// Zeroed memory that ends at a page that cannot be touched, and starts in the page after another.
pub struct Guarded {
    mapping: *mut libc::c_void,
    mapped: usize,
    bytes: *mut [u8],
}

impl Guarded {
    pub fn new(bytes: usize) -> Self {
        let inner = bytes.next_multiple_of(PAGE);
        let (mapped, flags) = (inner + 2 * PAGE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and the offsets are inside it.
        unsafe {
            let mapping = libc::mmap(std::ptr::null_mut(), mapped, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            libc::mprotect(mapping.add(PAGE), inner, libc::PROT_READ | libc::PROT_WRITE);
            let start = mapping.add(PAGE + inner - bytes).cast();
            Self { mapping, mapped, bytes: std::ptr::slice_from_raw_parts_mut(start, bytes) }
        }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: they are mapped for as long as `self` lives.
        unsafe { &mut *self.bytes }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: `new` mapped it, and nothing borrows it any more.
        unsafe { libc::munmap(self.mapping, self.mapped) };
    }
}

/// Its addresses are not the host's, and its buffers straddle multiples of 4 GiB.
#[derive(Default)]
pub struct TestMachine {
    buffers: Vec<(Region, Guarded)>,
    /// Where kernels find their packet, if they ask.
    pub packet_address: u64,
    pub trap_handler: Option<TrapHandler>,
    pub interrupts: std::sync::Mutex<Vec<(u32, bool)>>,
}

// SAFETY: only kernels touch the buffers while the machine is shared.
unsafe impl Sync for TestMachine {}

// SAFETY: the buffers live as long as the machine.
unsafe impl Machine for TestMachine {
    fn region(&self, address: u64) -> Option<Region> {
        let mut regions = self.buffers.iter().map(|buffer| buffer.0);
        regions.find(|region| (region.start..region.start + region.bytes).contains(&address))
    }

    fn now(&self) -> u64 {
        0
    }

    fn interrupt(&self, payload: u32, from_trap_handler: bool) {
        self.interrupts.lock().unwrap().push((payload, from_trap_handler));
    }
}

impl TestMachine {
    pub fn next_address(&self) -> u64 {
        ((self.buffers.len() as u64 + 1) << 36) - PAGE as u64
    }

    /// Returns the address of a copy of `data`.
    pub fn add<T: IntoBytes + Immutable + ?Sized>(&mut self, data: &T) -> u64 {
        let (start, mut memory) = (self.next_address(), Guarded::new(size_of_val(data)));
        memory.bytes().copy_from_slice(data.as_bytes());
        self.buffers.push((Region::new(start, memory.bytes), memory));
        start
    }

    pub fn add_constant<T: IntoBytes + Immutable + ?Sized>(&mut self, data: &T) -> u64 {
        let start = self.add(data);
        self.buffers.last_mut().unwrap().0.writable = false;
        start
    }

    pub fn read<T: FromBytes>(&mut self, address: u64) -> Vec<T> {
        let buffer = self.buffers.iter_mut().find(|buffer| buffer.0.start == address).unwrap();
        buffer.1.bytes().chunks(size_of::<T>()).map(|it| T::read_from_bytes(it).unwrap()).collect()
    }

    /// Loads a code object, and returns a packet for one of its kernels.
    pub fn load(&mut self, file: &[u8], kernel: &str, grid: Grid) -> KernelDispatch {
        let (object, name) = (CodeObject::parse(file).unwrap(), format!("{kernel}.kd"));
        let mut image = vec![0; object.image_size().next_multiple_of(64) as usize];
        object.load(&mut image, self.next_address(), &mut |_| None).unwrap();
        let symbol = object.symbols().find(|symbol| symbol.name == name.as_bytes()).unwrap();
        let descriptor = symbol.kernel.unwrap();
        let stack = if descriptor.uses_dynamic_stack() { 16384 } else { 0 };
        KernelDispatch {
            group_segment_size: descriptor.group_segment_size,
            private_segment_size: descriptor.private_segment_size + stack,
            ..KernelDispatch::new(KernelObject(self.add(&image[..]) + symbol.offset), grid)
        }
    }

    /// Makes a kernel of bare instructions. It starts with `s[0:1]` as its arguments' address, its
    /// workgroup's id in s2 to s4, and 256 bytes each of group and private memory.
    pub fn load_words(&mut self, code: &[u32], grid: Grid) -> KernelDispatch {
        let mut descriptor = [0; 16];
        descriptor[4] = 64;
        // IEEE mode, clamping of NaNs and all denormals; two user registers and the ids; wave32.
        descriptor[12..15].copy_from_slice(&[0xaf_0000, 2 << 1 | 7 << 7, 1 << 10 | 1 << 3]);
        KernelDispatch {
            group_segment_size: 256,
            private_segment_size: 256,
            ..KernelDispatch::new(
                KernelObject(self.add_constant(&[&descriptor, code].concat()[..])),
                grid,
            )
        }
    }

    /// Starts a dispatch, and lends it to `work`.
    pub fn execute<R>(&self, packet: &KernelDispatch, work: impl FnOnce(&Execution) -> R) -> R {
        let mut launch = Launch::new(packet, self).unwrap();
        (launch.trap_handler, launch.doorbell_id) = (self.trap_handler, 5);
        launch.packet_address = self.packet_address;
        let mut storage = Guarded::new(Execution::storage_bytes(&launch));
        let mut scratch = Guarded::new(Execution::scratch_bytes(&launch));
        storage.bytes().fill(0xa5);
        // SAFETY: the storage is unmapped without being read.
        work(&unsafe { Execution::new(&launch, storage.bytes(), scratch.bytes()) }.unwrap())
    }

    /// Runs an execution on this thread, for at most `budget` instructions.
    pub fn advance(&self, execution: &Execution, level: Level, budget: u64) -> Result<Step, Fault> {
        let mut place = Box::new_uninit();
        let interpreter = Interpreter::new(&mut place, level);
        loop {
            let left = budget.saturating_sub(interpreter.instructions());
            match execution.run(interpreter, self, None, left)? {
                Step::Asleep if left > 0 => {}
                step => return Ok(step),
            }
        }
    }

    /// Runs a dispatch to its end.
    pub fn run(&self, packet: &KernelDispatch, level: Level) -> Result<(), Fault> {
        let step = self.execute(packet, |execution| self.advance(execution, level, 1 << 30))?;
        assert_eq!(step, Step::Done);
        Ok(())
    }
}

/// The seeds of a random test: the first `usual`, or the range `AQLITE_SEEDS=FIRST..END`.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("AQLITE_SEEDS") else { return 0..usual };
    let (first, end) = range.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}
