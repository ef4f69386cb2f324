//! Memory. Every access is checked against a [`Region`], group memory or private memory.
#![allow(unsafe_code)]

mod atomic;
mod buffer;
mod direct;
mod general;

pub(crate) use buffer::{buffer_address, scalar_load};
pub(crate) use direct::handlers;
pub(crate) use general::{append, grid_barrier, invalidate};

/// A stretch of the device's addresses, and the host memory behind it.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// The device's address of the first byte.
    pub start: u64,
    /// Its length.
    pub bytes: u64,
    /// The host's address of the first byte.
    pub host: *mut u8,
    /// Whether kernels may write it.
    pub writable: bool,
    /// Whether [`Machine::written`] must hear of each write.
    pub watched: bool,
}

impl Region {
    const EMPTY: Self = Self::new(0, core::ptr::slice_from_raw_parts_mut(core::ptr::null_mut(), 0));

    /// Writable memory that the device sees at `start`.
    pub const fn new(start: u64, host: *mut [u8]) -> Self {
        Self { start, bytes: host.len() as u64, host: host.cast(), writable: true, watched: false }
    }

    #[inline(always)]
    pub(crate) fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes
    }

    /// Where the host has `bytes` bytes at `address`, if all of them are inside.
    #[inline(always)]
    fn locate(&self, address: u64, bytes: u64) -> Option<*mut u8> {
        let offset = address.wrapping_sub(self.start);
        (offset <= self.bytes.checked_sub(bytes)?).then(|| self.host.wrapping_add(offset as usize))
    }
}

/// What kernels run on: memory, a clock, and an interrupt line.
///
/// # Safety
/// Until the call of the emulator that asked for it returns, a [`Region`]'s host memory may be
/// read and, if it is writable, written.
pub unsafe trait Machine {
    /// The region that holds `address`. Without one, the access faults.
    fn region(&self, address: u64) -> Option<Region>;

    /// A kernel has written to a watched region.
    fn written(&self, _region: &Region) {}

    /// The real-time counter.
    fn now(&self) -> u64;

    /// A wave has sent an interrupt, from the kernel's code or from the trap handler's.
    fn interrupt(&self, _payload: u32, _from_trap_handler: bool) {}
}

/// The regions that were used lately.
pub(crate) struct Regions<'a> {
    machine: &'a dyn Machine,
    /// By instruction, since each tends to stay in one region.
    recent: [Region; 32],
}

impl<'a> Regions<'a> {
    pub fn new(machine: &'a dyn Machine) -> Self {
        Self { machine, recent: [Region::EMPTY; 32] }
    }

    pub fn machine(&self) -> &'a dyn Machine {
        self.machine
    }

    fn slot(&self, pc: u64) -> usize {
        (pc / 8) as usize % self.recent.len()
    }

    /// The region that the instruction at `pc` probably used last.
    #[inline(always)]
    fn recall(&self, pc: u64) -> &Region {
        &self.recent[self.slot(pc)]
    }

    /// The region that holds `address`, for the instruction at `pc`.
    #[inline(always)]
    fn find(&mut self, address: u64, pc: u64) -> Option<&Region> {
        let slot = self.slot(pc);
        if !self.recent[slot].holds(address) {
            self.recent[slot] = self.search(address)?;
        }
        Some(&self.recent[slot])
    }

    #[inline(never)]
    fn search(&self, address: u64) -> Option<Region> {
        let recent = self.recent.iter().find(|region| region.holds(address)).copied();
        recent.or_else(|| self.machine.region(address).filter(|region| region.holds(address)))
    }

    /// Fills `words` from `address` on, and returns how many of them could be read.
    pub fn read_words(&mut self, address: u64, words: &mut [u32]) -> usize {
        for (index, word) in words.iter_mut().enumerate() {
            let address = address.wrapping_add(4 * index as u64);
            let Some(host) = self.find(address, 0).and_then(|it| it.locate(address, 4)) else {
                return index;
            };
            // SAFETY: the four bytes are inside a region.
            *word = unsafe { read(host, 4) }[0];
        }
        words.len()
    }
}

/// Volatile accesses are never split, repeated or dropped, which a kernel's atomic loads and
/// stores rely on: they are the same instructions as its plain ones.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

/// Reads 1, 2, 4, 8, 12 or 16 bytes.
///
/// # Safety
/// That many bytes at `host` may be read.
#[inline(always)]
unsafe fn read(host: *const u8, bytes: u8) -> [u32; 4] {
    // SAFETY: each arm reads only within the `bytes` that the caller has checked.
    let [low, high] = unsafe {
        let word = |at: usize| u64::from(host.add(at).cast::<Unaligned<u32>>().read_volatile().0);
        let pair = |at: usize| host.add(at).cast::<Unaligned<u64>>().read_volatile().0;
        match bytes {
            1 => [host.read_volatile().into(), 0],
            2 => [host.cast::<Unaligned<u16>>().read_volatile().0.into(), 0],
            4 => [word(0), 0],
            8 => [pair(0), 0],
            12 => [pair(0), word(8)],
            16 => [pair(0), pair(8)],
            _ => [0; 2],
        }
    };
    [low as u32, (low >> 32) as u32, high as u32, (high >> 32) as u32]
}

/// Writes 1, 2, 4, 8, 12 or 16 bytes.
///
/// # Safety
/// That many bytes at `host` may be written.
#[inline(always)]
unsafe fn write(host: *mut u8, bytes: u8, words: [u32; 4]) {
    let pair = |first: usize| Unaligned(crate::wave::join(words[first], words[first + 1]));
    // SAFETY: each arm writes only within the `bytes` that the caller has checked.
    unsafe {
        match bytes {
            1 => host.write_volatile(words[0] as u8),
            2 => host.cast::<Unaligned<u16>>().write_volatile(Unaligned(words[0] as u16)),
            4 => host.cast::<Unaligned<u32>>().write_volatile(Unaligned(words[0])),
            8.. => host.cast::<Unaligned<u64>>().write_volatile(pair(0)),
            _ => {}
        }
        match bytes {
            12 => host.add(8).cast::<Unaligned<u32>>().write_volatile(Unaligned(words[2])),
            16 => host.add(8).cast::<Unaligned<u64>>().write_volatile(pair(2)),
            _ => {}
        }
    }
}
