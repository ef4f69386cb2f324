//! The agent on the second core, and its two kernels.

use crate::sampler::sample_during;
use aqlite_core::abi::KernelObject;
use aqlite_core::{Agent, Bounds, Dispatch, Error, Launch, Result};
use crc::{CRC_32_ISO_HDLC, Crc};

/// Takes a [`Chunk`], and has a work-item for each number.
pub const CHECKSUM: KernelObject = KernelObject(1);
/// Takes a [`Join`].
pub const JOIN: KernelObject = KernelObject(2);

static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

/// The CRC-32 of a stretch of text.
#[derive(Clone, Copy)]
pub struct Part {
    pub crc: u32,
    bytes: u32,
}

impl Part {
    pub const EMPTY: Self = Self { crc: 0, bytes: 0 };

    /// CRCs are linear: this text's share of the whole is its CRC carried through as many zeros.
    fn followed_by(self, next: Self) -> Self {
        let mut carried = CRC.digest_with_initial(self.crc.reverse_bits());
        (0..next.bytes).for_each(|_| carried.update(&[0]));
        Self { crc: !carried.finalize() ^ next.crc, bytes: self.bytes + next.bytes }
    }
}

/// The numbers from `first` on. Each workgroup's text gives one of `parts`.
pub struct Chunk {
    pub first: usize,
    pub parts: *mut Part,
}

pub struct Join {
    pub parts: *const [Part],
    pub whole: *mut Part,
}

unsafe fn checksum(chunk: &Chunk, group: Bounds) {
    let (mut digest, mut bytes) = (CRC.digest(), 0);
    let mut digits = itoa::Buffer::new();
    for x in group.x() {
        let text = digits.format(chunk.first + x);
        digest.update(text.as_bytes());
        bytes += text.len() as u32;
    }
    let crc = digest.finalize();
    // SAFETY: the submitter has a part for each workgroup.
    unsafe { *chunk.parts.add(group.id[0] as usize) = Part { crc, bytes } };
}

unsafe fn join(join: &Join) {
    // SAFETY: the submitter's pointers.
    unsafe { *join.whole = (*join.parts).iter().copied().fold(Part::EMPTY, Part::followed_by) };
}

/// Runs each workgroup in turn.
pub struct Kernels;

impl Agent for Kernels {
    fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch> {
        let arguments: *const () =
            core::ptr::with_exposed_provenance(dispatch.packet().kernarg_address as usize);
        // SAFETY: the submitter vouches for each kernel's arguments.
        unsafe {
            match dispatch.packet().kernel_object {
                CHECKSUM => sample_during(dispatch.id(), || {
                    (dispatch.workgroups()).for_each(|group| checksum(&*arguments.cast(), group));
                }),
                JOIN => sample_during(dispatch.id(), || join(&*arguments.cast())),
                _ => return Err(Error::InvalidKernel),
            }
        }
        Ok(Launch::Finished)
    }
}
