//! The scratch memory of one GPU's queues.
//!
//! Memory that a queue keeps cannot be taken back, since nothing says when its waves have ended. So
//! only small buffers are kept. A larger one is lent for one dispatch, and freed soon after.

use super::allocation::{Allocation, Flags};
use super::device::Device;
use crate::abi::KernelDispatch;
use crate::amdgpu::Scratch;
use crate::{Error, Result};

/// For each die: the most that one queue keeps, and that all of them do. These are ROCr's limits.
const MAX_KEPT_BY_ONE: u64 = 140 << 20;
const MAX_KEPT_BY_ALL: u64 = 512 << 20;
/// How long a buffer that has been returned waits for another dispatch.
const SPARE_NS: u64 = 50_000_000;

pub(super) struct ScratchBuffer {
    pub shape: Scratch,
    pub memory: Allocation,
    /// Whether it is for one dispatch.
    pub is_lent: bool,
}

#[derive(Default)]
pub(super) struct ScratchPool {
    kept_bytes: u64,
    lent_buffers: u32,
    /// The buffer that was returned last, and when it is freed.
    spare: Option<(Allocation, u64)>,
}

impl ScratchPool {
    /// A buffer for `dispatch`, whose waves have `lanes`. If memory is short it has fewer slots,
    /// unless all workgroups must run at once. `None` if there will be room only once another
    /// queue has returned its buffer.
    pub fn take(
        &mut self,
        device: &Device,
        dispatch: &KernelDispatch,
        lanes: u32,
        is_cooperative: bool,
    ) -> Result<Option<ScratchBuffer>> {
        let (gpus, node, grid) = (device.gpus(), &device.info.node, dispatch.grid());
        let (mut budget, mut refusal) = (gpus.config.gpu_scratch_bytes, Error::ScratchTooLarge);
        let full = Scratch::full(node, dispatch.private_segment_size, lanes)?;
        let (bytes, dies) = (full.bytes(node), u64::from(node.dies));
        let is_small =
            bytes <= MAX_KEPT_BY_ONE * dies && self.kept_bytes + bytes <= MAX_KEPT_BY_ALL * dies;
        let may_lend = gpus.settings.reclaims_scratch;
        if (is_small || !may_lend) && full.within(node, budget, grid, lanes) == Some(full) {
            self.spare = None;
            match Allocation::new(device.info.space, bytes as usize, Flags::VRAM) {
                Ok(memory) => {
                    self.kept_bytes += memory.len() as u64;
                    return Ok(Some(ScratchBuffer { shape: full, memory, is_lent: false }));
                }
                Err(cause) => (refusal, budget) = (cause, bytes - 1),
            }
        }
        let wanted = full.for_dispatch(node, grid, lanes);
        while let Some(shape) = wanted.within(node, budget, grid, lanes)
            && may_lend
            && (shape == wanted || !is_cooperative)
        {
            let bytes = shape.bytes(node) as usize;
            let spare = self.spare.take().map(|(memory, _)| memory).filter(|it| it.len() >= bytes);
            match spare.map_or_else(|| Allocation::new(device.info.space, bytes, Flags::VRAM), Ok) {
                Ok(memory) => {
                    self.lent_buffers += 1;
                    return Ok(Some(ScratchBuffer { shape, memory, is_lent: true }));
                }
                Err(cause) => (refusal, budget) = (cause, bytes as u64 / 2),
            }
        }
        let can_wait = refusal == Error::OutOfMemory && self.lent_buffers != 0;
        if can_wait { Ok(None) } else { Err(refusal) }
    }

    /// Stops counting a buffer that no wave uses any more, and returns its memory.
    pub fn give_back(&mut self, buffer: ScratchBuffer) -> Allocation {
        match buffer.is_lent {
            true => self.lent_buffers -= 1,
            false => self.kept_bytes -= buffer.memory.len() as u64,
        }
        buffer.memory
    }

    /// Keeps `memory` for a while, in case the next dispatch needs as much.
    pub fn keep_spare(&mut self, memory: Allocation, now: u64) {
        self.spare = Some((memory, now + SPARE_NS));
    }

    /// Frees the spare buffer if its time is up. Returns whether there still is one.
    pub fn expire_spare(&mut self, now: u64) -> bool {
        self.spare.take_if(|(_, deadline)| now >= *deadline);
        self.spare.is_some()
    }
}
