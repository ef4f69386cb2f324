//! How a stream launches AMDGPU kernels.
//!
//! A launch's argument block holds the kernel's own arguments, then for a cooperative launch its
//! sync record, and last for a parent its mailbox of children.

use super::kernel::KernelInfo;
use super::{Enqueue, Launch, Parameter};
use crate::abi::KernelObject;
use crate::amdgpu::{ChildMailbox, GridSync};
use crate::code_object::HiddenArguments;
use crate::runtime::catalogue::Kernel;
use crate::runtime::kfd::Gpu;
use crate::runtime::queue::Entry;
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
    pub fn kernel_info(
        &self,
        queue: &Entry,
        object: KernelObject,
        launch: &Launch<'_>,
    ) -> Result<KernelInfo> {
        let (info, records) = (self.gpu.info(), records(launch));
        let note = self.gpu.note_of(object)?;
        // SAFETY: only an image attaches a note, and whoever launches its kernel keeps it loaded.
        let loaded = unsafe { Kernel::from_note(note, object) };
        let Some(kernel) = loaded else {
            // Code that the program has placed itself is launched as it is.
            let is_plain = note == 0 && records == [0; 2];
            return is_plain.then(KernelInfo::default).ok_or(Error::InvalidKernel);
        };
        let (layout, descriptor) = (kernel.layout(), kernel.descriptor());
        layout.check(launch.grid)?;
        let mut prologue = None;
        if launch.cooperative {
            let init = self.gpu.cooperative_prologue(queue)?;
            let group_bytes = descriptor.group_segment_size.saturating_add(launch.group_bytes);
            let groups = GridSync::new(launch.grid).groups();
            let resident = info.node.resident_workgroups(
                launch.grid,
                descriptor.wavefront_size(),
                descriptor.resources1,
                group_bytes,
            );
            if groups > resident {
                return Err(Error::GridTooLarge);
            }
            prologue = init.map(|kernel| (kernel, groups - 1));
        }
        let size =
            (layout.size() as usize).next_multiple_of(RECORD_BYTES) + records[0] + records[1];
        Ok(KernelInfo {
            kernarg_bytes: size.try_into().map_err(|_| Error::ArgumentsTooLarge)?,
            kernarg_alignment: layout.align().max(RECORD_BYTES as u32),
            group_bytes: descriptor.group_segment_size,
            private_bytes: kernel.private_bytes(),
            prints: layout.takes_printf_buffer(),
            prologue,
            loaded,
        })
    }

    /// Completes an argument block whose explicit arguments are in place, under the stream's lock.
    /// `print_buffer` is 0 if the kernel does not print.
    pub fn write_hidden(
        &self,
        kernel: &KernelInfo,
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
        // It cannot fail: `kernel_info` has checked the grid and sized the block.
        let _ =
            kernel.loaded.map(|kernel| kernel.layout().write_hidden(block, launch.grid, &hidden));
    }

    /// Launches, without waiting, children that a parent with these arguments has left to the host.
    /// Takes how many have been launched before, and returns how many now have.
    ///
    /// # Safety
    /// The parent has ended, and `queue` is its device queue, on which its children so far have.
    pub unsafe fn launch_children(
        arguments: *const [u8],
        launched: usize,
        queue: &Enqueue<'_>,
    ) -> Result<usize> {
        let start = arguments.len().checked_sub(MAILBOX_BYTES).ok_or(Error::InvalidArgument)?;
        let mailbox = arguments.cast::<u8>().wrapping_add(start);
        let default_queue = mailbox.expose_provenance() as u64;
        let hidden = HiddenArguments { default_queue, ..Default::default() };
        // SAFETY: the mailbox is the end of the block, and no kernel that writes it is running.
        let mut mailbox = unsafe { ChildMailbox::new(mailbox, MAILBOX_BYTES) };
        // SAFETY: no child is adding a record.
        unsafe { mailbox.collect() }?;
        let mut count: usize = 0;
        while let Some((packet, arguments)) = mailbox.pop()? {
            if count >= launched {
                let launch = Launch::new(packet.grid())
                    .group_memory(packet.group_segment_size)
                    .hidden(&hidden);
                let parameters = [Parameter::new(arguments)];
                // SAFETY: the child is sound to run, and the mailbox outlasts it.
                match unsafe {
                    queue.try_now().launch_raw(packet.kernel_object, launch, &parameters, None)
                } {
                    Err(Error::WouldBlock) => break,
                    outcome => outcome.map(drop)?,
                }
            }
            count += 1;
        }
        Ok(count)
    }
}
