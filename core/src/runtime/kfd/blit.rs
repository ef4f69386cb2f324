//! Copies and fills by the built-in kernel, on a compute queue of their own.

use super::allocation::{Allocation, Flags};
use super::device::{BLIT_OFFSET, Device};
use crate::abi::{FenceScope, KernelDispatch, KernelObject};
use crate::amdgpu::BlitArguments;
use crate::runtime::QueueOptions;
use crate::runtime::part::Part;
use crate::runtime::queue::QueueRef;
use crate::transfer::Transfer;
use crate::{Result, Signal};
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::Relaxed;

const RING_SLOTS: u32 = 256;
/// Each dispatch starts only once the one before it has ended. So when a ring slot is free, the
/// dispatch two laps earlier has finished with its arguments.
const ARGUMENT_BLOCKS: usize = 2 * RING_SLOTS as usize;

pub(super) struct BlitQueue {
    /// It ends with the runtime's table of queues.
    queue: ManuallyDrop<QueueRef>,
    kernel: KernelObject,
    arguments: Allocation,
    dispatches: usize,
}

impl BlitQueue {
    pub fn new(device: &Part<Device>) -> Result<Self> {
        let (gpus, bytes) = (device.gpus(), ARGUMENT_BLOCKS * size_of::<BlitArguments>());
        let arguments = Allocation::new(device.info.space, bytes, Flags::HOST | Flags::UNCACHED)?;
        let kernel = KernelObject(device.code_page()? + BLIT_OFFSET);
        let size = RING_SLOTS.min(gpus.config.max_queue_size);
        let queue = device.create_queue(&QueueOptions::with_size(size))?;
        queue.queue().set_profiling(true);
        gpus.gpu_queues.get(&queue)?.is_blit.store(true, Relaxed);
        Ok(Self { queue: ManuallyDrop::new(queue), kernel, arguments, dispatches: 0 })
    }

    /// # Safety
    /// As for [`CopyEngines::submit`](crate::runtime::copy::CopyEngines::submit), which this is.
    pub unsafe fn submit(
        &mut self,
        transfer: &Transfer,
        position: &mut u64,
        done: &Signal,
    ) -> Result<()> {
        while *position < transfer.bytes() {
            let piece = transfer.piece(*position, BlitArguments::MAX_BYTES);
            let (arguments, grid) = BlitArguments::new(&piece);
            let block = self.arguments.as_ptr::<BlitArguments>();
            let block = block.wrapping_add(self.dispatches % ARGUMENT_BLOCKS);
            let mut packet = KernelDispatch::new(self.kernel, grid)
                .arguments(block)
                .ordered()
                .fences(FenceScope::System, FenceScope::System);
            if *position + piece.bytes() == transfer.bytes() {
                packet = packet.completion(done.handle());
            }
            // SAFETY: the block is free, and the caller keeps both sides and the signal.
            unsafe {
                block.write(arguments);
                self.queue.queue().try_submit(&[packet.into()])?;
            }
            self.dispatches = self.dispatches.wrapping_add(1);
            *position += piece.bytes();
        }
        Ok(())
    }
}
