//! What `aqlite dump` reads in a link's region, from outside both of its sides.

use super::layout::{self, Descriptor, KernelEntry, Name, control, request};
use crate::abi::{KernelObject, Packet};
use zerocopy::{FromBytes, IntoBytes};

/// A region that a server has laid out. `R` fills a buffer from an offset in it, if it can.
pub struct LinkState<R> {
    read: R,
    descriptor: Descriptor,
}

fn read<T: FromBytes + IntoBytes>(
    read: impl Fn(usize, &mut [u8]) -> bool,
    offset: usize,
) -> Option<T> {
    let mut value = T::new_zeroed();
    read(offset, value.as_mut_bytes()).then_some(value)
}

impl<R: Fn(usize, &mut [u8]) -> bool> LinkState<R> {
    /// The link in a region, unless it has none that is open and of this version.
    pub fn new(reader: R) -> Option<Self> {
        let magic: u32 = read(&reader, layout::MAGIC_OFFSET)?;
        let descriptor: Descriptor = read(&reader, layout::DESCRIPTOR_OFFSET)?;
        let is_link = magic == layout::MAGIC && descriptor.version == layout::VERSION;
        (is_link && descriptor.check(usize::MAX).is_ok())
            .then_some(Self { read: reader, descriptor })
    }

    fn word(&self, offset: usize) -> u32 {
        read(&self.read, offset).unwrap_or(0)
    }

    /// The agent's name.
    pub fn name(&self) -> &[u8] {
        layout::decode_name(&self.descriptor.name)
    }

    /// The name of one of the server's kernels, padded with zeros.
    pub fn kernel_name(&self, kernel: KernelObject) -> Option<Name> {
        let index = u32::try_from(kernel.0.checked_sub(1)?).ok();
        let index = index.filter(|&index| index < self.descriptor.kernel_count)?;
        read(&self.read, self.descriptor.kernel_at(index)).map(|entry: KernelEntry| entry.name)
    }

    /// The session that the client asks for, and the one that the server is in. 0 is none.
    pub fn sessions(&self) -> [u32; 2] {
        [layout::CLIENT_OFFSET, layout::SERVER_OFFSET]
            .map(|side| self.word(side + control::SESSION))
    }

    /// Whether the server has said that it sleeps until it is notified.
    pub fn is_server_asleep(&self) -> bool {
        self.word(layout::SERVER_OFFSET + control::SLEEP) != 0
    }

    /// The requests that have not completed, in the order of their slots, with their numbers. A
    /// request's packet has other words in place of a completion signal.
    pub fn pending(&self) -> impl Iterator<Item = (u32, Packet)> {
        (0..self.descriptor.slot_count).filter_map(|slot| {
            let at = self.descriptor.request_at(slot);
            let number = self.word(at + request::SEQUENCE);
            let done = self.word(self.descriptor.completion_at(slot) + layout::COMPLETION_SEQUENCE);
            (number != 0 && number != done).then(|| Some((number, read(&self.read, at)?)))?
        })
    }
}

impl super::Client<'_> {
    pub(crate) fn region_address(&self) -> usize {
        self.session.endpoint.region.words.as_ptr().expose_provenance()
    }
}
