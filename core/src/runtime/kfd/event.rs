//! The driver's events: what interrupts and faults fire, and what a thread can sleep on.

use super::allocation::{self, Allocation, Flags};
use super::driver::{self, GpuSet, PROCESS, Plain, ProcessLock, SpaceId, WithArray};
use super::uapi::{self, CreateEvent, DestroyEvent, EventData, SetEvent, WaitEvents};
use crate::abi::AmdSignal;
use crate::{Error, Result, Signal, log};
use core::sync::atomic::Ordering::Relaxed;

/// An event. A signal event resets itself. A fault event stays set, since it has no age by which
/// a firing between two waits could be told.
pub(super) struct Event {
    id: u32,
    process: u32,
}

impl Event {
    /// Creates an event of one of the `KFD_IOC_EVENT` kinds. The event page must be installed.
    pub fn new(kind: u32) -> Result<Self> {
        Self::create(kind, 0)
    }

    fn create(event_type: u32, event_page_offset: u64) -> Result<Self> {
        let auto_reset = u32::from(event_type == uapi::KFD_IOC_EVENT_SIGNAL);
        let request =
            CreateEvent { event_page_offset, event_type, auto_reset, ..Default::default() };
        Ok(Self { id: request.call()?.event_id, process: driver::process_id() })
    }

    /// Creates a signal event, after making sure that the process has its page of mailboxes
    /// and that all of `gpus` can write to it.
    pub fn first(_: &ProcessLock, owner: SpaceId, gpus: GpuSet) -> Result<Self> {
        let event = if PROCESS.event_page.load(Relaxed) == 0 {
            let bytes = uapi::KFD_SIGNAL_EVENT_LIMIT * size_of::<u64>();
            let page = Allocation::new(owner, bytes, Flags::HOST | Flags::UNCACHED)?;
            // The first event names the page by its handle.
            let event = Self::create(uapi::KFD_IOC_EVENT_SIGNAL, page.handle())?;
            PROCESS.event_page_handle.store(page.handle(), Relaxed);
            PROCESS.event_page_gpus.store(page.mapped().0, Relaxed);
            PROCESS.event_page.store(page.keep(), Relaxed);
            event
        } else {
            Self::new(uapi::KFD_IOC_EVENT_SIGNAL)?
        };
        allocation::map(PROCESS.event_page_handle.load(Relaxed), &PROCESS.event_page_gpus, gpus)?;
        Ok(event)
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// Fires a signal event from the host.
    pub fn fire(&self) {
        if !(SetEvent { event_id: self.id, pad: 0 }).release() {
            log!(Error, "the driver would not fire event {}: a wake-up may be lost", self.id);
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.process == driver::process_id() {
            DestroyEvent { event_id: self.id, pad: 0 }.release();
        }
    }
}

/// A signal as a device sees it.
pub(super) fn abi_of(signal: &Signal) -> &AmdSignal {
    // SAFETY: the record is a field of the signal, and is all atomics.
    unsafe { &*signal.abi() }
}

/// Makes a device that changes `signal` fire the signal event `id`.
pub(super) fn set_mailbox(signal: &AmdSignal, id: u32) {
    // Relaxed: whatever shows the signal to a device publishes these.
    let mailbox = PROCESS.event_page.load(Relaxed) + u64::from(id) * size_of::<u64>() as u64;
    signal.event_id.store(id, Relaxed);
    signal.event_mailbox.store(mailbox, Relaxed);
}

/// Looks for events that are set, or have an age other than the one in their entry, and sleeps
/// until there is one; `u32::MAX` is no timeout. The entries of those that fired get their new age
/// or their exception.
pub(super) fn wait_for_any(entries: &mut [EventData], timeout_ms: u32) -> Result<()> {
    let mut request = WaitEvents { timeout: timeout_ms, ..Default::default() };
    request.call_with(PROCESS.kfd(), entries)?;
    match request.wait_result {
        uapi::KFD_IOC_WAIT_RESULT_COMPLETE | uapi::KFD_IOC_WAIT_RESULT_TIMEOUT => Ok(()),
        _ => Err(Error::Driver),
    }
}
