//! Version 1 of the link's format, which `docs/link.md` describes. Offsets are in bytes.

use crate::abi::assert_layout;
use crate::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAGIC: u32 = u32::from_le_bytes(*b"AQLK");
pub const VERSION: u32 = 1;
/// The longest cache line that is allowed for. Each area starts on a multiple of it.
pub const LINE_BYTES: usize = 128;
/// The largest block of kernel arguments.
pub const MAX_ARGUMENT_BYTES: usize = 256;
/// The longest name of an agent or a kernel.
pub const MAX_NAME_BYTES: usize = 60;
const MAX_SLOTS: u32 = 1 << 16;

/// A name in UTF-8, padded with zeros.
pub type Name = [u32; MAX_NAME_BYTES / 4];

pub const MAGIC_OFFSET: usize = 0;
pub const DESCRIPTOR_OFFSET: usize = 4;
pub const SERVER_OFFSET: usize = LINE_BYTES;
pub const CLIENT_OFFSET: usize = 2 * LINE_BYTES;
pub const FIXED_BYTES: usize = 3 * LINE_BYTES;

/// The words of each side's control block.
pub mod control {
    /// Which start of the server this side belongs to.
    pub const EPOCH: usize = 0;
    /// The session that the client asks for, or that the server is in. 0 is none.
    pub const SESSION: usize = 4;
    /// 0 while awake, and otherwise a number that differs from one sleep to the next.
    pub const SLEEP: usize = 8;
    /// The server's: it changes while the server lives.
    pub const HEARTBEAT: usize = 12;
    /// The client's: the last session that any client asked for.
    pub const LAST_SESSION: usize = 12;
    /// The client's: where it sees the window, in two words.
    pub const WINDOW_ADDRESS: usize = 16;
}

/// What the server says of itself and of the region. It follows the magic number.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Descriptor {
    pub version: u32,
    pub region_bytes: u32,
    pub kernel_count: u32,
    pub kernels: u32,
    pub slot_count: u32,
    pub request_bytes: u32,
    pub requests: u32,
    pub completions: u32,
    pub window: u32,
    pub max_workgroup_size: u32,
    pub max_group_bytes: u32,
    pub heartbeat_timeout_ms: u32,
    pub reserved: [u32; 3],
    pub name: Name,
}

assert_layout!(Descriptor, 120, version @ 0, region_bytes @ 4, kernel_count @ 8, kernels @ 12,
    slot_count @ 16, request_bytes @ 20, requests @ 24, completions @ 28, window @ 32,
    max_workgroup_size @ 36, max_group_bytes @ 40, heartbeat_timeout_ms @ 44, name @ 60);

/// One kernel. Its kernel object is its position in the table, counted from 1.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct KernelEntry {
    pub argument_bytes: u32,
    pub name: Name,
}

assert_layout!(KernelEntry, 64, argument_bytes @ 0, name @ 4);

/// A request is an AQL packet with two words in place of its completion signal, and then arguments.
pub mod request {
    /// The position of the word that holds the arguments' length and the flags.
    pub const FLAGS_WORD: usize = 14;
    pub const LENGTH_MASK: u32 = 0xFFFF;
    /// The completion is to have times.
    pub const TIMED: u32 = 1 << 16;
    /// The request is not to run if the one before it did not succeed.
    pub const CHAINED: u32 = 1 << 17;
    /// The request is not to run. The client may set this while the request is pending.
    pub const CANCELLED: u32 = 1 << 18;
    /// The request's number in its session, counted from 1. It is written last.
    pub const SEQUENCE: usize = 60;
    pub const ARGUMENTS: usize = 64;
}

/// A completion, but for its last word.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed(4))]
pub struct Outcome {
    pub result: u64,
    pub start: u64,
    pub end: u64,
    pub status: u32,
}

assert_layout!(Outcome, 28, result @ 0, start @ 8, end @ 16, status @ 24);

/// The offset of a completion's last word, which holds its request's sequence number.
pub const COMPLETION_SEQUENCE: usize = size_of::<Outcome>();
const COMPLETION_BYTES: usize = 32;

/// The causes that a completion can give, from status 1 on.
const CAUSES: [Error; 8] = [
    Error::KernelTrap,
    Error::InvalidPacket,
    Error::InvalidKernel,
    Error::InvalidGrid,
    Error::InvalidWorkgroup,
    Error::GroupMemoryTooLarge,
    Error::MemoryFault,
    Error::Cancelled,
];

/// A cause that the format has no number for is a trap.
pub fn status_of(cause: Error) -> u32 {
    CAUSES.iter().position(|&known| known == cause).unwrap_or(0) as u32 + 1
}

/// A number from a later version is a trap.
pub fn cause_of(status: u32) -> Option<Error> {
    Some(CAUSES.get(status.checked_sub(1)? as usize).copied().unwrap_or(Error::KernelTrap))
}

impl Descriptor {
    /// Places the areas one after another, and leaves the rest of the region to the window.
    pub fn place_areas(&mut self) {
        let after = |start: u32, count: u32, bytes: usize| {
            let end = count.saturating_mul(bytes as u32).saturating_add(start);
            end.saturating_add(LINE_BYTES as u32 - 1) & !(LINE_BYTES as u32 - 1)
        };
        self.kernels = FIXED_BYTES as u32;
        self.requests = after(self.kernels, self.kernel_count, size_of::<KernelEntry>());
        self.completions = after(self.requests, self.slot_count, self.request_bytes as usize);
        self.window = after(self.completions, self.slot_count, COMPLETION_BYTES);
    }

    /// Whether the areas are aligned, in order, and within the `available` bytes.
    pub fn check(&self, available: usize) -> Result<()> {
        let areas: [(u32, u32, u32); 4] = [
            (self.kernels, self.kernel_count, size_of::<KernelEntry>() as u32),
            (self.requests, self.slot_count, self.request_bytes),
            (self.completions, self.slot_count, COMPLETION_BYTES as u32),
            (self.window, 0, 0),
        ];
        let end = areas.iter().try_fold(FIXED_BYTES as u32, |end, &(start, count, bytes)| {
            let is_placed = start >= end && start.is_multiple_of(LINE_BYTES as u32);
            is_placed.then_some(start)?.checked_add(count.checked_mul(bytes)?)
        });
        let fits = end.is_some_and(|end| end <= self.region_bytes)
            && self.region_bytes as usize <= available
            && self.region_bytes.is_multiple_of(4)
            && (self.slot_count.is_power_of_two() && self.slot_count <= MAX_SLOTS)
            && (self.request_bytes != 0 && self.request_bytes.is_multiple_of(64));
        if fits { Ok(()) } else { Err(Error::LinkSize) }
    }

    /// The most arguments that a request holds.
    pub fn argument_capacity(&self) -> usize {
        (self.request_bytes as usize - request::ARGUMENTS).min(MAX_ARGUMENT_BYTES)
    }

    /// The slot of the request that has this many before it in its session.
    #[inline]
    pub fn request_at(&self, count: u32) -> usize {
        (self.requests + (count & (self.slot_count - 1)) * self.request_bytes) as usize
    }

    /// The slot of that request's completion.
    #[inline]
    pub fn completion_at(&self, count: u32) -> usize {
        self.completions as usize + (count & (self.slot_count - 1)) as usize * COMPLETION_BYTES
    }

    pub fn kernel_at(&self, index: u32) -> usize {
        self.kernels as usize + index as usize * size_of::<KernelEntry>()
    }
}

/// Pads `text`, which must fit, into `name`.
pub fn encode_name(text: &[u8], name: &mut Name) -> Result<()> {
    let mut bytes = text.iter().copied();
    name.as_mut_bytes().fill_with(|| bytes.next().unwrap_or(0));
    if bytes.len() == 0 { Ok(()) } else { Err(Error::InvalidArgument) }
}

/// The text before the padding.
pub fn decode_name(name: &Name) -> &[u8] {
    name.as_bytes().split(|&byte| byte == 0).next().unwrap_or_default()
}

/// A number that is not 0, and differs from the two that a peer may still remember.
pub fn fresh_number(last: u32, other: u32) -> u32 {
    let mut number = last.wrapping_add(1);
    while number == 0 || number == other {
        number = number.wrapping_add(1);
    }
    number
}
