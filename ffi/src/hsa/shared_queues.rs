//! The table of counted queues, which their users share.

use super::life::Life;
use crate::boundary::instance::generation;
use crate::prelude::*;
use aqlite_core::Error;
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// For all agents and priorities together.
const MAX_SHARED_QUEUES: usize = if cfg!(feature = "linux") { 256 } else { 8 };
/// For each agent and priority, unless `GPU_MAX_HW_QUEUES` says otherwise.
const DEFAULT_LIMIT: usize = 4;

/// The agent and the priority of a queue.
type Class = (hsa_agent_t, hsa_amd_queue_priority_t);

struct Shared {
    users: Cell<u32>,
    /// The start of the runtime that the queue belongs to.
    generation: Cell<u32>,
    queue: Cell<*mut hsa_queue_t>,
    class: Cell<Class>,
}

// SAFETY: only `table` reaches one, and it needs the life lock.
unsafe impl Sync for Shared {}

impl Shared {
    fn is_live(&self) -> bool {
        self.users.get() != 0 && self.generation.get() == generation()
    }
}

/// Whether there has ever been a counted queue. Until then, destroying a queue takes no life lock.
/// Relaxed: whatever hands a counted queue to a thread publishes this too.
static IS_USED: AtomicBool = AtomicBool::new(false);

fn table(_: &Life) -> core::slice::Iter<'_, Shared> {
    static TABLE: [Shared; MAX_SHARED_QUEUES] = [const {
        let (queue, class) = (Cell::new(core::ptr::null_mut()), Cell::new((hsa_agent_t::ZERO, 0)));
        Shared { users: Cell::new(0), generation: Cell::new(0), queue, class }
    }; _];
    TABLE.iter()
}

fn limit() -> usize {
    let text = crate::host::variable(c"GPU_MAX_HW_QUEUES").filter(|text| !text.is_empty());
    let parsed = text.map(|text| str::from_utf8(text).unwrap_or_default().trim().parse());
    let limit = parsed.unwrap_or(Ok(DEFAULT_LIMIT)).unwrap_or_else(|_| {
        aqlite_core::log!(Warn, "GPU_MAX_HW_QUEUES is not a number, and is ignored");
        DEFAULT_LIMIT
    });
    limit.max(1)
}

/// Counts one more user of a queue of this class: of a new one while there are too few healthy ones.
pub fn join(
    class: Class,
    is_healthy: impl Fn(*mut hsa_queue_t) -> bool,
    create: impl FnOnce() -> Result<*mut hsa_queue_t, Failure>,
) -> Result<*mut hsa_queue_t, Failure> {
    let (limit, life) = (limit(), Life::lock()?);
    let candidates = table(&life)
        .filter(|it| it.is_live() && it.class.get() == class && is_healthy(it.queue.get()));
    let shared = match candidates.clone().min_by_key(|shared| shared.users.get()) {
        Some(least_used) if candidates.count() >= limit => least_used,
        _ => {
            let free = table(&life).find(|it| !it.is_live()).ok_or(Error::TooManyQueues)?;
            free.queue.set(create()?);
            free.class.set(class);
            free.generation.set(generation());
            free.users.set(0);
            free
        }
    };
    shared.users.set(shared.users.get().checked_add(1).ok_or(Error::TooManyQueues)?);
    IS_USED.store(true, Relaxed);
    Ok(shared.queue.get())
}

/// Takes `leaving` users from a counted queue, and returns how many are left. Any other queue has
/// no count.
pub fn leave(queue: *mut hsa_queue_t, leaving: u32) -> Result<Option<u32>, Failure> {
    if !IS_USED.load(Relaxed) {
        return Ok(None);
    }
    let life = Life::lock()?;
    let shared = table(&life).find(|shared| shared.is_live() && shared.queue.get() == queue);
    shared.inspect(|shared| shared.users.update(|users| users - leaving));
    Ok(shared.map(|shared| shared.users.get()))
}
