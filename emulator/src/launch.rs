//! A dispatch's shape, and the state in which its waves start.

use crate::Machine;
use crate::isa::named::{EXEC, SCC};
use crate::isa::{bit, field};
use crate::memory::Regions;
use crate::wave::{LANE_NUMBERS, LANES, Mode, Wave, extra};
use aqlite_core::abi::KernelDispatch;
use aqlite_core::code_object::KernelDescriptor;
use aqlite_core::{Error, Result};

/// The most work-items in a workgroup.
pub const MAX_WORKGROUP_SIZE: u32 = 1024;
/// The most bytes of group memory for a workgroup.
pub const MAX_GROUP_BYTES: u32 = 64 * 1024;
/// The most bytes of private memory for a work-item.
pub const MAX_PRIVATE_BYTES: u32 = 256 * 1024;

/// A second-level trap handler, as a runtime gives it to AMD's driver.
#[derive(Clone, Copy, Debug)]
pub struct TrapHandler {
    /// The address of its first instruction.
    pub code: u64,
    /// The address that it finds in `ttmp[14:15]`.
    pub data: u64,
}

/// A checked dispatch. The public fields start as zero, unless they say otherwise.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// Where the kernel can read its packet.
    pub packet_address: u64,
    /// The packet's id in its queue.
    pub packet_id: u64,
    /// The address of the queue's `amd_queue_t`.
    pub queue_address: u64,
    /// What a wave is told when it asks for its queue's doorbell.
    pub doorbell_id: u32,
    /// Where `s_trap` goes. Without a handler, every trap but a debugger's is a fault.
    pub trap_handler: Option<TrapHandler>,
    /// How many waves may have started and not ended, at first 64. One workgroup always may.
    pub resident_waves: u32,
    packet: KernelDispatch,
    descriptor: KernelDescriptor,
    /// Workgroups along each axis.
    groups: [u32; 3],
}

/// A workgroup's id and its work-items along each axis.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    pub id: [u32; 3],
    pub size: [u32; 3],
}

impl Place {
    pub fn items(&self) -> u32 {
        self.size.iter().product()
    }

    /// The id of the work-item that comes `index`th.
    pub fn item(&self, index: u32) -> [u32; 3] {
        let [width, height, _] = self.size.map(|size| size.max(1));
        [index % width, index / width % height, index / width / height]
    }
}

impl Launch {
    /// Reads the kernel's descriptor, and checks the packet.
    ///
    /// # Errors
    /// [`Error::InvalidKernel`] if there is no descriptor, or it is for wave64. For a size that is
    /// zero or too large: [`Error::InvalidGrid`], [`Error::InvalidWorkgroup`],
    /// [`Error::GroupMemoryTooLarge`], or [`Error::OutOfMemory`] for private memory.
    pub fn new(packet: &KernelDispatch, machine: &dyn Machine) -> Result<Self> {
        Self::with_descriptor(packet, Self::read_descriptor(packet, machine)?)
    }

    /// The first half of [`Launch::new`].
    ///
    /// # Errors
    /// [`Error::InvalidKernel`] if there is no descriptor.
    pub fn read_descriptor(
        packet: &KernelDispatch,
        machine: &dyn Machine,
    ) -> Result<KernelDescriptor> {
        let mut words = [0; 16];
        let read = Regions::new(machine).read_words(packet.kernel_object.0, &mut words);
        (read == words.len()).then(|| zerocopy::transmute!(words)).ok_or(Error::InvalidKernel)
    }

    /// The second half of [`Launch::new`].
    ///
    /// # Errors
    /// As for [`Launch::new`].
    pub fn with_descriptor(packet: &KernelDispatch, descriptor: KernelDescriptor) -> Result<Self> {
        let mut packet = *packet;
        for axis in usize::from(packet.setup & 3)..3 {
            (packet.grid_size[axis], packet.workgroup_size[axis]) = (1, 1);
        }
        let items: u64 = packet.workgroup_size.map(u64::from).iter().product();
        let refusals = [
            (descriptor.wavefront_size() != 32, Error::InvalidKernel),
            (packet.setup & 3 == 0 || packet.grid_size.contains(&0), Error::InvalidGrid),
            (items == 0 || items > MAX_WORKGROUP_SIZE.into(), Error::InvalidWorkgroup),
            (packet.group_segment_size > MAX_GROUP_BYTES, Error::GroupMemoryTooLarge),
            (packet.private_segment_size > MAX_PRIVATE_BYTES, Error::OutOfMemory),
        ];
        if let Some((_, error)) = refusals.into_iter().find(|refusal| refusal.0) {
            return Err(error);
        }
        Ok(Self {
            packet_address: 0,
            packet_id: 0,
            queue_address: 0,
            doorbell_id: 0,
            trap_handler: None,
            resident_waves: 64,
            packet,
            descriptor,
            groups: [0, 1, 2]
                .map(|it| packet.grid_size[it].div_ceil(packet.workgroup_size[it].into())),
        })
    }

    /// The address of the kernel's first instruction.
    pub fn entry(&self) -> u64 {
        self.packet.kernel_object.0.wrapping_add_signed(self.descriptor.entry_offset)
    }

    pub(crate) fn workgroups(&self) -> u64 {
        self.groups.into_iter().fold(1, |count, groups| count.saturating_mul(groups.into()))
    }

    /// In a full workgroup.
    pub(crate) fn waves(&self) -> usize {
        self.packet.workgroup_size.map(usize::from).iter().product::<usize>().div_ceil(LANES)
    }

    pub(crate) fn resident_workgroups(&self) -> usize {
        let fitting = self.resident_waves as usize / self.waves().max(1);
        self.workgroups().min(fitting.max(1) as u64) as usize
    }

    /// Compilers may widen an access up to the end of a word.
    pub(crate) fn group_bytes(&self) -> usize {
        (self.packet.group_segment_size as usize).next_multiple_of(4)
    }

    pub(crate) fn private_words(&self) -> usize {
        (self.packet.private_segment_size as usize).div_ceil(4)
    }

    /// The workgroup that comes `index`th.
    pub(crate) fn place(&self, index: u64) -> Place {
        let [across, down, _] = self.groups.map(|groups| u64::from(groups.max(1)));
        let id = match index < across {
            true => [index as u32, 0, 0],
            false => {
                [index % across, index / across % down, index / across / down].map(|it| it as u32)
            }
        };
        let size = [0, 1, 2].map(|axis| {
            let full = u32::from(self.packet.workgroup_size[axis]);
            full.min(self.packet.grid_size[axis] - id[axis] * full)
        });
        Place { id, size }
    }

    /// Prepares a workgroup's waves, as the descriptor asks.
    pub(crate) fn start(&self, place: &Place, waves: &mut [Wave]) {
        let KernelDescriptor { resources1, resources2, properties, .. } = self.descriptor;
        let (mut scalars, mut next) = ([0; 36], 0);
        let user_values = [
            (0, 4),
            (self.packet_address, 2),
            (self.queue_address, 2),
            (self.packet.kernarg_address, 2),
            (self.packet_id, 2),
            (0, 2),
            (self.packet.private_segment_size.into(), 1),
        ];
        for (property, (value, registers)) in (0..).zip(user_values) {
            if bit(properties.into(), property) {
                (scalars[next % 16], scalars[next % 16 + 1]) = (value as u32, (value >> 32) as u32);
                next += registers;
            }
        }
        next = field(resources2, 1, 5) as usize;
        for (property, id) in (7..).zip(place.id) {
            if bit(resources2, property) {
                scalars[next % 36] = id;
                next += 1;
            }
        }
        let flags = field(resources1, 21, 1) << 8 | field(resources1, 23, 1) << 9;
        let mode = Mode(field(resources1, 12, 8) | flags | field(resources1, 26, 1) << 23);
        let (items, mut item) = (place.items(), [0; 3]);
        let count = items.div_ceil(LANES as u32);
        for (index, wave) in (0..count).zip(waves) {
            wave.scalars[..36].copy_from_slice(&scalars);
            // The next register describes the workgroup, for a kernel that asks.
            wave.scalars[next % 36] = u32::from(index == 0) << 31 | index << 20 | count;
            let first = index * LANES as u32;
            wave.set_pair(EXEC, (u32::MAX >> (LANES as u32).saturating_sub(items - first)).into());
            wave.set_pair(SCC, 0);
            wave.set_pair(extra::ZERO, 0);
            (wave.pc, wave.mode, wave.index) = (self.entry(), mode, index);
            (wave.status, wave.trap_status, wave.barrier_target) = (0, 0, 0);
            let ids = wave.vector_mut(0).0.iter_mut();
            match items == place.size[0] {
                true => ids.zip(&LANE_NUMBERS.0).for_each(|(id, lane)| *id = first + lane),
                false => ids.for_each(|id| *id = next_item(&mut item, place.size)),
            }
        }
    }
}

/// Returns a work-item's id, with ten bits for each axis, and steps on to the next.
fn next_item(item: &mut [u32; 3], size: [u32; 3]) -> u32 {
    let [x, y, z] = *item;
    *item = match (x + 1 < size[0], y + 1 < size[1]) {
        (true, _) => [x + 1, y, z],
        (false, true) => [0, y + 1, z],
        (false, false) => [0, 0, z + 1],
    };
    x | y << 10 | z << 20
}
