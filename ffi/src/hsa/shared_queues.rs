//! Queues that their users share, and what later versions of ROCr tell of a queue.

use super::instance::generation;
use super::life::{Life, LifeGuard};
use super::queue::{find, hsa_queue_destroy};
use super::queue_descriptors::*;
use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::abi::AmdQueue;
use core::cell::Cell;
use core::mem::offset_of;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// For all agents and priorities together.
const MAX_SHARED_QUEUES: usize = if cfg!(feature = "linux") { 256 } else { 8 };
/// For each agent and priority, unless `GPU_MAX_HW_QUEUES` says otherwise.
const DEFAULT_LIMIT: usize = 4;
/// Packets in a shared queue, if the agent takes so many.
const QUEUE_SIZE: u32 = 16384;

#[derive(Clone, Copy)]
struct Shared {
    /// The start of the runtime that the queue belongs to.
    generation: u32,
    queue: *mut hsa_queue_t,
    agent: hsa_agent_t,
    priority: hsa_amd_queue_priority_t,
    users: u32,
}

/// Whether there has ever been a counted queue. Until then, destroying a queue takes no life lock.
/// Relaxed: whatever hands a counted queue to a thread publishes this too.
static IS_USED: AtomicBool = AtomicBool::new(false);

struct Table([Cell<Option<Shared>>; MAX_SHARED_QUEUES]);

// SAFETY: only `places` reaches the table, and it needs the life lock.
unsafe impl Sync for Table {}

fn places(_: &LifeGuard) -> &[Cell<Option<Shared>>] {
    static TABLE: Table = Table([const { Cell::new(None) }; _]);
    &TABLE.0
}

/// The queue in a place, unless a shut-down has ended it.
fn live(place: &Cell<Option<Shared>>) -> Option<Shared> {
    place.get().filter(|shared| shared.generation == generation())
}

fn entries(life: &LifeGuard) -> impl Iterator<Item = (&Cell<Option<Shared>>, Shared)> + Clone {
    places(life).iter().filter_map(|place| Some((place, live(place)?)))
}

fn limit() -> usize {
    let text =
        crate::host::variable(c"GPU_MAX_HW_QUEUES").and_then(|text| str::from_utf8(text).ok());
    let limit = text.filter(|text| !text.is_empty()).map(|text| text.trim().parse());
    let limit = limit.unwrap_or(Ok(DEFAULT_LIMIT)).unwrap_or_else(|_| {
        aqlite_core::log!(Warn, "GPU_MAX_HW_QUEUES is not a number, and is ignored");
        DEFAULT_LIMIT
    });
    limit.max(1)
}

/// Newer than ROCm 7.2. Gives a new queue while the agent has fewer than `GPU_MAX_HW_QUEUES`, or 4, of
/// this priority from this call, and then the one with the fewest users, at the same address. A
/// fault calls the callback of the user for whom the queue was made, whose `data` must so last as
/// long as the queue, and the queue is not given out again.
#[export(locks)]
fn hsa_amd_counted_queue_acquire(
    agent: hsa_agent_t,
    r#type: hsa_queue_type_t,
    priority: hsa_amd_queue_priority_t,
    callback: Option<
        unsafe extern "C" fn(status: CStatus, source: *mut hsa_queue_t, data: *mut c_void),
    >,
    data: *mut c_void,
    _flags: u64,
    queue: Out<*mut hsa_queue_t>,
) -> hsa_status_t {
    queue.check()?;
    let size = QUEUE_SIZE.min(agent.get()?.info().max_queue_size).max(1);
    let not_multi =
        HSA_STATUS_ERROR_INVALID_QUEUE_CREATION.because(c"type: a shared queue has many producers");
    require(r#type == HSA_QUEUE_TYPE_MULTI, not_multi)?;
    let limit = limit();
    let life = Life::lock(HSA_STATUS_ERROR_NOT_INITIALIZED)?;
    let is_healthy = |queue| find(queue).is_ok_and(|queue| queue.fault().is_none());
    let candidates = entries(&life).filter(|(_, shared)| {
        (shared.agent, shared.priority) == (agent, priority) && is_healthy(shared.queue)
    });
    let least_used = candidates.clone().min_by_key(|(_, shared)| shared.users);
    let (place, shared) = match least_used {
        Some(entry) if candidates.count() >= limit => entry,
        _ => {
            let place = places(&life)
                .iter()
                .find(|place| live(place).is_none())
                .ok_or(Error::TooManyQueues)?;
            let descriptor = hsa_amd_queue_create_desc_t {
                version: HSA_AMD_QUEUE_CREATE_DESC_VERSION,
                queue_size_bytes: size * 64,
                priority,
                callback,
                callback_data: data,
                // SAFETY: zero is valid for each field, and asks for a multi-producer compute queue.
                ..unsafe { core::mem::zeroed() }
            };
            (
                place,
                Shared {
                    generation: generation(),
                    queue: descriptor.create(agent)?,
                    agent,
                    priority,
                    users: 0,
                },
            )
        }
    };
    place.set(Some(Shared {
        users: shared.users.checked_add(1).ok_or(Error::TooManyQueues)?,
        ..shared
    }));
    IS_USED.store(true, Relaxed);
    queue.set(shared.queue)
}

/// Gives up one use of a counted queue, and returns how many are left.
pub fn leave(queue: *mut hsa_queue_t) -> Result<u32, Failure> {
    let unknown = HSA_STATUS_ERROR_INVALID_ARGUMENT
        .because(c"queue: not a counted queue, or released already");
    require(IS_USED.load(Relaxed), unknown)?;
    let life = Life::lock(HSA_STATUS_ERROR_NOT_INITIALIZED)?;
    let (place, shared) =
        entries(&life).find(|(_, shared)| shared.queue == queue).ok_or(unknown)?;
    let users = shared.users - 1;
    place.set((users > 0).then_some(Shared { users, ..shared }));
    Ok(users)
}

/// Newer than ROCm 7.2. Undoes one `hsa_amd_counted_queue_acquire`. The last user destroys the queue.
#[export(waits)]
unsafe fn hsa_amd_counted_queue_release(queue: *mut hsa_queue_t) -> hsa_status_t {
    system()?;
    if leave(queue)? == 0 {
        // SAFETY: the queue's last user has finished with it.
        unsafe { hsa_queue_destroy(queue) }?;
    }
    Ok(())
}

/// The address and the reasons of the page fault that has stopped the queue's GPU.
fn memory_fault(_queue: &aqlite_core::runtime::Queue) -> Option<(u64, u32)> {
    #[cfg(feature = "kfd")]
    if let aqlite_core::runtime::system::Event::MemoryFault { address, reasons } =
        system().ok()?.agent_of(_queue)?.gpu()?.fault()?.into()
    {
        return Some((address, reasons));
    }
    None
}

/// Answers the queries about a queue that are newer than ROCm 7.2.
pub fn newer_info(
    queue: *mut hsa_queue_t,
    attribute: hsa_queue_info_attribute_t,
    value: Info,
) -> hsa_status_t {
    let found = find(queue)?;
    let index_at = |offset: usize| (queue.addr() + offset) as u64;
    match attribute {
        HSA_QUEUE_INFO_USE_COUNT => {
            let life = Life::lock(HSA_STATUS_ERROR_NOT_INITIALIZED)?;
            let shared = entries(&life).find(|(_, shared)| shared.queue == queue);
            value.set(shared.map_or(u32::MAX, |(_, shared)| shared.users))
        }
        HSA_QUEUE_INFO_HW_ID => value.set(found.id() as u32),
        // There is no ring of metadata.
        HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_DISPATCH_PKT_VERSION_MAJOR
            ..=HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_BARRIER_PKT_VERSION_MINOR => value.set(0xFF_u8),
        HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_RING_BUFFER | HSA_AMD_QUEUE_INFO_PROPERTIES => {
            value.set(0_u64)
        }
        HSA_AMD_QUEUE_INFO_VM_FAULT_STATUS => value.set(found.fault() == Some(Error::MemoryFault)),
        HSA_AMD_QUEUE_INFO_VM_FAULT_ADDRESS => {
            value.set(memory_fault(&found).unwrap_or_default().0)
        }
        HSA_AMD_QUEUE_INFO_VM_FAULT_REASON => value.set(memory_fault(&found).unwrap_or_default().1),
        HSA_AMD_QUEUE_INFO_ENGINE_TYPE => value.set(HSA_AMD_QUEUE_ENGINE_COMPUTE),
        HSA_AMD_QUEUE_INFO_READ_POINTER => value.set(index_at(offset_of!(AmdQueue, read_index))),
        HSA_AMD_QUEUE_INFO_WRITE_POINTER => value.set(index_at(offset_of!(AmdQueue, write_index))),
        _ => Err(HSA_STATUS_ERROR_INVALID_ARGUMENT),
    }
}
