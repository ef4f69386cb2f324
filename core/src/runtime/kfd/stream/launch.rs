//! A GPU kernel's launch: hidden arguments, cooperative grids, and child kernels.
//!
//! The argument block holds the kernel's own arguments, then for a cooperative launch its sync
//! record, and last for a parent its mailbox of children.

use crate::abi::KernelObject;
use crate::amdgpu::{ChildMailbox, GridSync};
use crate::code_object::HiddenArguments;
use crate::runtime::catalogue::Kernel;
use crate::runtime::kfd::queue::GpuQueue;
use crate::runtime::stream::{Enqueue, KernelInfo, Launch, Parameter};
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

impl GpuQueue {
    pub(super) fn look_up_kernel(
        &self,
        object: KernelObject,
        launch: &Launch<'_>,
    ) -> Result<KernelInfo> {
        let (info, records) = (&self.device.info, records(launch));
        let place = self.gpus.locate(object.0);
        // SAFETY: only an image attaches a note, and whoever launches its kernel keeps it loaded.
        let loaded = unsafe { Kernel::from_note(place.note, object) };
        let Some(kernel) = loaded.filter(|_| place.mapped.contains(info.space)) else {
            // Code that the program has placed itself is launched as it is.
            let is_plain =
                place.mapped.contains(info.space) && place.note == 0 && records == [0; 2];
            return is_plain.then(KernelInfo::default).ok_or(Error::InvalidKernel);
        };
        let (layout, descriptor) = (kernel.layout(), kernel.descriptor());
        layout.check(launch.grid)?;
        let mut prologue = None;
        if launch.cooperative {
            // Workgroups are dealt out evenly, so with some units masked no count is sure to fit.
            if self.hardware()?.cu_mask.count() != info.node.compute_units {
                return Err(Error::Unsupported);
            }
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
            let init = self.device.barrier_init_kernel()?;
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

    pub(super) fn complete_arguments(
        &self,
        kernel: &KernelInfo,
        launch: &Launch<'_>,
        block: &mut [u8],
        print_buffer: u64,
    ) {
        let (info, [sync_bytes, mailbox_bytes]) = (&self.device.info, records(launch));
        let mut hidden = launch.hidden.copied().unwrap_or_default();
        (hidden.printf_buffer, hidden.dynamic_group_size) = (print_buffer, launch.group_bytes);
        hidden.shared_base = (info.group_aperture >> 32) as u32;
        hidden.private_base = (info.private_aperture >> 32) as u32;
        hidden.queue = self.entry.queue.abi().addr() as u64;

        let (block, mailbox) = block.split_at_mut(block.len().saturating_sub(mailbox_bytes));
        let (block, sync) = block.split_at_mut(block.len().saturating_sub(sync_bytes));
        if GridSync::new(launch.grid).write_to_prefix(sync).is_ok() {
            hidden.multigrid_sync = sync.as_ptr().expose_provenance() as u64;
        }
        if ChildMailbox::reset(mailbox).is_ok() {
            hidden.default_queue = mailbox.as_ptr().expose_provenance() as u64;
        }
        // It cannot fail: `look_up_kernel` has checked the grid and sized the block.
        let _ =
            kernel.loaded.map(|kernel| kernel.layout().write_hidden(block, launch.grid, &hidden));
    }
}

/// Launches as many as `queue` has room for of the children in a parent's mailbox, after the first
/// `launched`. Returns how many have now been launched.
///
/// # Safety
/// `arguments` is the block of a parent that has ended. Its children are sound to run, and none
/// is running.
pub(super) unsafe fn launch_children(
    arguments: *const [u8],
    launched: usize,
    queue: &Enqueue<'_>,
) -> Result<usize> {
    let start = arguments.len().checked_sub(MAILBOX_BYTES).ok_or(Error::InvalidArgument)?;
    let mailbox = arguments.cast::<u8>().wrapping_add(start);
    let mut hidden = HiddenArguments::default();
    hidden.default_queue = mailbox.expose_provenance() as u64;
    // SAFETY: the mailbox is the end of the block, and no kernel that writes it is running.
    let mut mailbox = unsafe { ChildMailbox::new(mailbox, MAILBOX_BYTES) };
    // SAFETY: no child is adding a record.
    unsafe { mailbox.collect() }?;
    let mut count: usize = 0;
    while let Some((packet, arguments)) = mailbox.pop()? {
        if count >= launched {
            let launch =
                Launch::new(packet.grid()).group_memory(packet.group_segment_size).hidden(&hidden);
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
