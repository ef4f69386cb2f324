//! Lists of copies.

use super::copy::{linear, rectangle, start};
use super::handles::check_agents;
use crate::prelude::*;
use aqlite_core::runtime::system::Transfer;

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

/// One copy of an operation, unless its range is refused, and its two agents.
type Entry = (Result<Transfer, Failure>, [hsa_agent_t; 2]);

const UNSUPPORTED_TYPES: core::ops::RangeInclusive<u32> =
    HSA_AMD_MEMORY_COPY_OP_LINEAR_SWAP..=HSA_AMD_MEMORY_COPY_OP_LINEAR_INDIRECT_SRCDST;

/// An element of a list that the operation's type puts in place of a field.
fn element<T: Copy>(list: usize, index: usize) -> Result<T, Failure> {
    let list: In<T> = core::ptr::with_exposed_provenance::<T>(list).into();
    known(list.slice(index + 1)?.last().copied())
}

impl hsa_amd_memory_copy_op_t {
    fn entries(&self) -> usize {
        self.num_entries.max(1).into()
    }

    fn entry(&self, index: usize) -> Result<Entry, Failure> {
        let Self { dst, src, size, src_agent, dst_agent, .. } = *self;
        let (dsts, srcs) = (dst.expose_provenance(), src.expose_provenance());
        let listed_agent = || element(dst_agent.handle as usize, index);
        let (dst, src, size) = match (self.r#type.into(), self.num_entries) {
            (HSA_AMD_MEMORY_COPY_OP_LINEAR, 0) => (dst, src, size),
            (HSA_AMD_MEMORY_COPY_OP_LINEAR, _) => {
                (element(dsts, index)?, element(srcs, index)?, element(size, index)?)
            }
            (HSA_AMD_MEMORY_COPY_OP_LINEAR_BROADCAST, 1..) => (element(dsts, index)?, src, size),
            (HSA_AMD_MEMORY_COPY_OP_LINEAR_RECT, 1..) => {
                return Ok((rectangle(element(srcs, index)?), [listed_agent()?; 2]));
            }
            (kind, _) if UNSUPPORTED_TYPES.contains(&kind) => {
                let cause = c"type: swaps and indirect copies are not supported";
                return Err(HSA_STATUS_ERROR_NOT_SUPPORTED.because(cause));
            }
            _ => return Err(invalid(c"type: unknown, or one that needs entries")),
        };
        let dst_agent = if self.num_entries == 0 { dst_agent } else { listed_agent()? };
        present(dst).and(present(src))?;
        Ok((linear(dst, src, size), [dst_agent, src_agent]))
    }

    fn check(&self, system: &System) -> hsa_status_t {
        ensure(self.version == HSA_AMD_MEMORY_COPY_OP_VERSION, c"version: not one that is known")?;
        let polls = c"a copy cannot wait for a word or write one";
        require(self.reserved == [0; 8], HSA_STATUS_ERROR_NOT_SUPPORTED.because(polls))?;
        blame(self.completion_signal.get(system), c"completion_signal")
            .or_status(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        (0..self.entries()).try_for_each(|index| match (self.entry(index)?, self.r#type.into()) {
            ((_, agents), HSA_AMD_MEMORY_COPY_OP_LINEAR_RECT) => check_agents(system, &agents),
            _ => Ok(()),
        })
    }
}

/// Newer than ROCm 7.2. Starts each operation as `hsa_amd_memory_async_copy` would. Each lowers its
/// signal by 1 in all, and may raise it meanwhile if it has several entries. If an entry is refused
/// for its range or for a limit, those before it still run, and the rest do not lower their signals.
#[export(locks)]
unsafe fn hsa_amd_memory_async_batch_copy(
    copy_ops: In<hsa_amd_memory_copy_op_t>,
    num_copy_ops: u32,
    dep_signals: List<hsa_signal_t>,
) -> hsa_status_t {
    ensure(num_copy_ops != 0, c"num_copy_ops: there is no operation")?;
    let operations = copy_ops.slice(num_copy_ops as usize)?;
    blame(operations.iter().try_for_each(|operation| operation.check(system)), c"copy_ops")?;
    for operation in operations {
        let done = operation.completion_signal;
        start_each(&done.get(system)?, operation.entries(), &|index| {
            let (copy, agents) = operation.entry(index)?;
            // SAFETY: C gives every entry's buffers up.
            unsafe { start(system, &copy?, agents, dep_signals, done) }
        })?;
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
