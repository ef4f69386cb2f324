//! How a stream launches AMDGPU kernels.
//!
//! A launch's argument block holds the kernel's own arguments, then for a cooperative launch its
//! sync record, and last for a parent its mailbox of children.

use super::slot::Slot;
use super::{Enqueue, Launch, Parameter};
use crate::abi::KernelObject;
use crate::amdgpu::{ChildMailbox, GridSync};
use crate::code_object::HiddenArguments;
use crate::runtime::catalogue::Kernel;
use crate::runtime::kfd::Gpu;
use crate::stream::{Command, Step};
use crate::{Error, Result};
use zerocopy::IntoBytes;

/// The room in which a parent and its descendants describe their children.
const MAILBOX_BYTES: usize = 64 << 10;
/// Both records start on a cache line of their own.
const RECORD_BYTES: usize = 64;

/// The bytes that a launch's sync record and mailbox take.
fn records(launch: &Launch<'_>) -> [usize; 2] {
    [
        usize::from(launch.cooperative) * RECORD_BYTES,
        usize::from(launch.device_queue.is_some()) * MAILBOX_BYTES,
    ]
}

/// The GPU below a stream.
pub(super) struct GpuStream {
    pub gpu: Gpu,
    /// The address of the `amd_queue_t` that kernels are given.
    pub queue_address: u64,
}

impl GpuStream {
    /// The kernel in its executable, or `None` for code that the program has placed itself.
    pub fn kernel(&self, object: KernelObject) -> Result<Option<Kernel<'_>>> {
        let note = self.gpu.note_of(object)?;
        // SAFETY: only an image attaches a note, and whoever launches its kernel keeps it loaded.
        let kernel = unsafe { Kernel::from_note(note, object) };
        (kernel.is_some() || note == 0).then_some(kernel).ok_or(Error::InvalidKernel)
    }

    /// Passes `submit` the command and the launch of a kernel, with all that the kernel's metadata
    /// adds to them. It refuses a cooperative grid that the GPU cannot hold.
    #[inline(never)]
    pub fn complete_command<'s, R>(
        &self,
        slot: &Slot,
        object: KernelObject,
        launch: &Launch<'_>,
        explicit: Command<'_, 's>,
        submit: &mut dyn FnMut(Command<'_, 's>, &Launch<'_>) -> Result<R>,
    ) -> Result<R> {
        let (mut launch, [sync_bytes, mailbox_bytes]) = (*launch, records(launch));
        let Some(kernel) = self.kernel(object)? else {
            let is_plain = sync_bytes + mailbox_bytes == 0;
            return if is_plain { submit(explicit, &launch) } else { Err(Error::InvalidKernel) };
        };
        let (layout, descriptor, grid) = (kernel.layout(), kernel.descriptor(), launch.grid);
        layout.check(grid)?;
        let group_bytes = descriptor.group_segment_size.saturating_add(launch.group_bytes);
        if launch.cooperative {
            let prologue = self.gpu.cooperative_prologue(slot.open().queue.entry.innermost())?;
            let (node, groups) = (&self.gpu.info().node, GridSync::new(grid).groups());
            let (wavefront, resources) = (descriptor.wavefront_size(), descriptor.resources1);
            if groups > node.resident_workgroups(grid, wavefront, resources, group_bytes) {
                return Err(Error::GridTooLarge);
            }
            launch.prologue = prologue.map(|kernel| (kernel, groups - 1));
        }
        let prints = layout.takes_printf_buffer();
        let print_buffer = if prints { slot.print_buffer()?.expose_provenance() as u64 } else { 0 };
        launch.prints |= prints;

        let own_bytes = (layout.size() as usize).next_multiple_of(RECORD_BYTES);
        let size = explicit.size.max(own_bytes + sync_bytes + mailbox_bytes);
        let alignment = explicit.alignment.max(layout.align() as usize).max(RECORD_BYTES);
        let write = |block: *mut u8| {
            // SAFETY: the block has `size` bytes, and suits the explicit arguments.
            let block = unsafe {
                block.write_bytes(0, size);
                explicit.write_arguments(block);
                core::slice::from_raw_parts_mut(block, size)
            };
            self.write_hidden(&kernel, &launch, block, print_buffer);
        };
        let packet = launch.packet(object).group_memory(group_bytes);
        let steps = [Step::Dispatch(packet.private_memory(kernel.private_bytes()))];
        let mut command = explicit.arguments_with(size, alignment, &write);
        command.steps = &steps;
        submit(command, &launch)
    }

    /// Completes an argument block whose explicit arguments are in place, under the stream's lock.
    /// `print_buffer` is 0 if the kernel does not print.
    fn write_hidden(
        &self,
        kernel: &Kernel<'_>,
        launch: &Launch<'_>,
        block: &mut [u8],
        print_buffer: u64,
    ) {
        let (info, [sync_bytes, mailbox_bytes]) = (self.gpu.info(), records(launch));
        let mut hidden = launch.hidden.copied().unwrap_or_default();
        (hidden.printf_buffer, hidden.dynamic_group_size) = (print_buffer, launch.group_bytes);
        hidden.shared_base = (info.group_aperture >> 32) as u32;
        hidden.private_base = (info.private_aperture >> 32) as u32;
        hidden.queue = self.queue_address;

        let (block, mailbox) = block.split_at_mut(block.len().saturating_sub(mailbox_bytes));
        let (block, sync) = block.split_at_mut(block.len().saturating_sub(sync_bytes));
        if GridSync::new(launch.grid).write_to_prefix(sync).is_ok() {
            hidden.multigrid_sync = sync.as_ptr().expose_provenance() as u64;
        }
        if ChildMailbox::reset(mailbox).is_ok() {
            hidden.default_queue = mailbox.as_ptr().expose_provenance() as u64;
        }
        // It cannot fail: `complete_command` has checked the grid and sized the block.
        let _ = kernel.layout().write_hidden(block, launch.grid, &hidden);
    }
}

/// Launches, without waiting, the children that a parent has left to the host. Takes how many have
/// been launched before, and returns how many now have.
///
/// # Safety
/// The parent's argument block ends at the address `end`. The parent has ended, and `queue` is its
/// device queue, on which its children so far have.
pub(super) unsafe fn launch_children(
    end: usize,
    launched: usize,
    queue: &Enqueue<'_>,
) -> Result<usize> {
    let start = end - MAILBOX_BYTES;
    let hidden = HiddenArguments { default_queue: start as u64, ..Default::default() };
    // SAFETY: the mailbox is the end of the block, and no kernel that writes it is running.
    let mut mailbox =
        unsafe { ChildMailbox::new(core::ptr::with_exposed_provenance(start), MAILBOX_BYTES) };
    // SAFETY: no child is adding a record.
    unsafe { mailbox.collect() }?;
    let (queue, mut count) = (queue.try_now(), 0usize);
    while let Some((packet, arguments)) = mailbox.pop()? {
        if count >= launched {
            let launch = Launch::new(packet.grid()).group_memory(packet.group_segment_size);
            let (launch, parameters) = (launch.hidden(&hidden), [Parameter::new(arguments)]);
            // SAFETY: the child is sound to run, and the mailbox outlasts it.
            match unsafe { queue.launch_raw(packet.kernel_object, launch, &parameters, None) } {
                Err(Error::WouldBlock) => break,
                outcome => outcome.map(drop)?,
            }
        }
        count += 1;
    }
    Ok(count)
}
