//! Spreads a large transfer over the CPU agent's workers.

use super::{Copier, Job, PART};
use crate::queue::QueuePin;
use crate::system::System;
use crate::system::list::List;
use crate::{QueueOptions, Workgroup};
use aqlite_core::abi::{Grid, KernelDispatch, KernelObject};
use aqlite_core::host::Key;
use core::ffi::c_void;
use core::sync::atomic::{AtomicBool, Ordering::*};

/// The CPU agent's queue for large jobs, made when the first comes.
pub(super) struct Workers {
    engine: List<(QueuePin, KernelObject), 1>,
    claimed: AtomicBool,
}

impl Workers {
    pub fn new() -> Self {
        Self { engine: List::new(), claimed: AtomicBool::new(false) }
    }

    /// Without a queue, or with a full one, the caller does the job.
    pub fn take(&self, key: Key, job: &Job) -> Option<()> {
        let (entry, kernel) = self.engine.as_slice().first()?;
        let parts = u32::try_from(job.transfer.size().div_ceil(PART)).ok()?;
        job.pending.store(parts as usize, Relaxed);
        let key = core::ptr::without_provenance::<c_void>(key.0 as usize);
        let packet = KernelDispatch::new(*kernel, Grid::new_1d(parts, 1)).arguments(key);
        // SAFETY: the kernel takes a key, and looks it up.
        unsafe { entry.queue.try_submit(&[packet.into()]) }.ok().map(drop)
    }
}

unsafe extern "C" fn run_part(workgroup: &mut Workgroup<'_>, copier: *mut c_void) {
    // SAFETY: this is the context that the kernel was registered with.
    let copier: &Copier = unsafe { &*copier.cast() };
    let (key, start) =
        (Key(workgroup.arguments::<c_void>().addr() as u64), workgroup.items().start * PART);
    let Ok(_at_work) = copier.shift.join() else {
        return;
    };
    copier.jobs.with(key, |job| {
        // SAFETY: promised to `System::transfer_async`.
        unsafe { job.transfer.run(start..start + PART) };
        // AcqRel: the last part's completion publishes them all.
        if job.pending.fetch_sub(1, AcqRel) == 1 {
            copier.finish(key, job);
        }
    });
}

impl System {
    /// One caller makes the queue. Others do not wait for it, nor try again if it cannot.
    pub(super) fn prepare_workers(&self) -> Option<()> {
        let workers =
            Some(&self.copier.workers).filter(|workers| !workers.claimed.swap(true, Relaxed))?;
        let queue = self.create_own_queue(self.cpu_agent()?, &QueueOptions::new()).ok()?;
        let kernel = self
            .runtime
            .register_kernel(run_part, core::ptr::from_ref(self.copier.get()).cast_mut().cast())
            .ok()?;
        workers.engine.push(self.platform(), |_| (queue.into_pin(), kernel)).map(drop)
    }
}
