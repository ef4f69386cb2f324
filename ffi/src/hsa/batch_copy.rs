//! Lists of copies.

use super::copy::{hsa_amd_memory_async_copy, hsa_amd_memory_async_copy_rect};
use crate::prelude::*;

/// Newer than ROCm 7.2.
pub const HSA_AMD_MEMORY_COPY_OP_VERSION: u16 = 1;

c_enums! {
    /// Newer than ROCm 7.2. Swaps and indirect copies are not supported.
    enum hsa_amd_memory_copy_op_type_t {
        HSA_AMD_MEMORY_COPY_OP_LINEAR = 0,
        HSA_AMD_MEMORY_COPY_OP_LINEAR_BROADCAST = 1,
        HSA_AMD_MEMORY_COPY_OP_LINEAR_SWAP = 2,
        HSA_AMD_MEMORY_COPY_OP_LINEAR_INDIRECT_SRC = 3,
        HSA_AMD_MEMORY_COPY_OP_LINEAR_INDIRECT_DST = 4,
        HSA_AMD_MEMORY_COPY_OP_LINEAR_INDIRECT_SRCDST = 5,
        HSA_AMD_MEMORY_COPY_OP_LINEAR_RECT = 6,
    }
}

/// Newer than ROCm 7.2. The arguments of one `hsa_amd_memory_async_copy_rect`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_memory_copy_rect_entry_t {
    pub dst: *const hsa_pitched_ptr_t,
    pub dst_offset: *const hsa_dim3_t,
    pub src: *const hsa_pitched_ptr_t,
    pub src_offset: *const hsa_dim3_t,
    pub range: *const hsa_dim3_t,
}

/// Newer than ROCm 7.2. With `num_entries` 0 it is one copy. Otherwise the destinations are lists of
/// that length, and so are the sources and sizes, except in a broadcast. Boxes are in `rect_list`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_memory_copy_op_t {
    version: u16,
    r#type: u16,
    num_entries: u16,
    traffic_class: u16,
    completion_signal: hsa_signal_t,
    src: *const c_void,
    src_agent: hsa_agent_t,
    dst_agent: hsa_agent_t,
    dst: *mut c_void,
    size: usize,
    unused_size: usize,
    reserved: [u64; 8],
}

c_text!(
    hsa_amd_memory_copy_op_t,
    "
typedef struct hsa_amd_memory_copy_op_s {
    uint16_t version, type, num_entries, traffic_class;
    hsa_signal_t completion_signal;
    union { void *src, **src_list; hsa_amd_memory_copy_rect_entry_t *rect_list; };
    union { hsa_agent_t src_agent, *src_agent_list; };
    union { hsa_agent_t dst_agent, *dst_agent_list; };
    union { void *dst, **dst_list; };
    union { size_t size, *size_list; };
    size_t unused_size;
    /** AMD's `wait`, `signal` and `reserved1`, which must be 0. */
    uint64_t reserved[8];
} hsa_amd_memory_copy_op_t;"
);

/// One entry of an operation.
enum Entry {
    Linear { dst: *mut c_void, src: *const c_void, size: usize },
    Rectangle(hsa_amd_memory_copy_rect_entry_t),
}

/// An element of a list that the operation's type puts in place of a field.
fn element<T: Copy>(list: usize, index: usize) -> Result<T, Failure> {
    let list: In<T> = core::ptr::with_exposed_provenance::<T>(list).into();
    known(list.slice(index + 1)?.last().copied())
}

impl hsa_amd_memory_copy_op_t {
    fn entries(&self) -> usize {
        self.num_entries.max(1).into()
    }

    /// An entry, and the agent of its destination.
    fn entry(&self, index: usize) -> Result<(Entry, hsa_agent_t), Failure> {
        let Self { dst, src, size, .. } = *self;
        let (dst_list, src_list) = (dst.expose_provenance(), src.expose_provenance());
        let entry = match (self.r#type.into(), self.num_entries) {
            (HSA_AMD_MEMORY_COPY_OP_LINEAR, 0) => {
                return Ok((Entry::Linear { dst, src, size }, self.dst_agent));
            }
            (HSA_AMD_MEMORY_COPY_OP_LINEAR, _) => Entry::Linear {
                dst: element(dst_list, index)?,
                src: element(src_list, index)?,
                size: element(size, index)?,
            },
            (HSA_AMD_MEMORY_COPY_OP_LINEAR_BROADCAST, 1..) => {
                Entry::Linear { dst: element(dst_list, index)?, src, size }
            }
            (HSA_AMD_MEMORY_COPY_OP_LINEAR_RECT, 1..) => {
                Entry::Rectangle(element(src_list, index)?)
            }
            (
                HSA_AMD_MEMORY_COPY_OP_LINEAR_SWAP..=HSA_AMD_MEMORY_COPY_OP_LINEAR_INDIRECT_SRCDST,
                _,
            ) => {
                return Err(HSA_STATUS_ERROR_NOT_SUPPORTED
                    .because(c"type: swaps and indirect copies are not supported"));
            }
            _ => {
                return Err(HSA_STATUS_ERROR_INVALID_ARGUMENT
                    .because(c"type: unknown, or one that needs entries"));
            }
        };
        Ok((entry, element(self.dst_agent.handle as usize, index)?))
    }

    fn check(&self) -> hsa_status_t {
        ensure(self.version == HSA_AMD_MEMORY_COPY_OP_VERSION, c"version: not one that is known")?;
        let polls =
            HSA_STATUS_ERROR_NOT_SUPPORTED.because(c"a copy cannot wait for a word or write one");
        require(self.reserved == [0; 8], polls)?;
        blame(self.completion_signal.get(), c"completion_signal")
            .or_status(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        (0..self.entries()).try_for_each(|index| match self.entry(index)? {
            (Entry::Linear { dst, src, .. }, _) => present(dst).and(present(src)),
            (Entry::Rectangle(_), agent) => agent.get().map(drop),
        })
    }

    /// # Safety
    /// The entry's buffers are the copy's until it completes.
    unsafe fn start(
        &self,
        index: usize,
        count: u32,
        dependencies: In<hsa_signal_t>,
    ) -> hsa_status_t {
        let done = self.completion_signal;
        match self.entry(index)? {
            // SAFETY: the caller gives the buffers up.
            (Entry::Linear { dst, src, size }, agent) => unsafe {
                hsa_amd_memory_async_copy(
                    dst,
                    agent,
                    src,
                    self.src_agent,
                    size,
                    count,
                    dependencies,
                    done,
                )
            },
            // SAFETY: the caller gives the boxes up.
            (Entry::Rectangle(entry), agent) => unsafe {
                let (dst, src, range) = (entry.dst.into(), entry.src.into(), entry.range.into());
                let (dst_offset, src_offset) = (entry.dst_offset.into(), entry.src_offset.into());
                hsa_amd_memory_async_copy_rect(
                    dst,
                    dst_offset,
                    src,
                    src_offset,
                    range,
                    agent,
                    hsaDeviceToDevice,
                    count,
                    dependencies,
                    done,
                )
            },
        }
    }
}

/// Newer than ROCm 7.2. Starts each operation as `hsa_amd_memory_async_copy` would. Each lowers its
/// signal by 1 in all, and may raise it meanwhile if it has several entries. If an entry is refused
/// for its range or for a limit, those before it still run, and the rest do not lower their signals.
#[export(locks)]
unsafe fn hsa_amd_memory_async_batch_copy(
    copy_ops: In<hsa_amd_memory_copy_op_t>,
    num_copy_ops: u32,
    num_dep_signals: u32,
    dep_signals: In<hsa_signal_t>,
) -> hsa_status_t {
    ensure(num_copy_ops != 0, c"num_copy_ops: there is no operation")?;
    let operations = copy_ops.slice(num_copy_ops as usize)?;
    blame(operations.iter().try_for_each(hsa_amd_memory_copy_op_t::check), c"copy_ops")?;
    for operation in operations {
        // SAFETY: C gives every entry's buffers up.
        let start = |index| unsafe { operation.start(index, num_dep_signals, dep_signals) };
        start_each(&operation.completion_signal.get()?, operation.entries(), &start)?;
    }
    Ok(())
}

/// Starts `count` jobs that each subtract 1 from `done`, so that it loses 1 in all.
pub fn start_each(
    done: &aqlite_core::runtime::Signal,
    count: usize,
    start: &dyn Fn(usize) -> hsa_status_t,
) -> hsa_status_t {
    (0..count).try_for_each(|index| {
        // Until the last job starts, the batch's own count keeps the signal up.
        let extra = i64::from(index + 1 < count);
        done.fetch_add(extra, Order::Relaxed);
        start(index).inspect_err(|_| _ = done.fetch_sub(extra, Order::Relaxed))
    })
}
