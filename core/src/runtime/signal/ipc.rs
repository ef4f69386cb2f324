//! Signals that several processes share.
//!
//! Such a signal lies across two pages. Its `amd_signal_t` ends one that the processes share, after
//! the [`SharedWords`]. Its host line, with all that points elsewhere, starts a private one. Each
//! write bumps the shared epoch, and in each process a thread then notifies the local watchers.

use super::{SignalRef, SignalSlab};
use crate::abi::{AmdSignal, SignalHandle};
use crate::atomic::{AtomicU32, Ordering::*};
use crate::host::{Slab, SlotState, SlotValue, Unique};
use crate::runtime::event_loop::Idle;
use crate::runtime::memory::Mapping;
use crate::runtime::os::{self, Contents, IpcHandle, IpcSignalHandle, PLATFORM, PagesName};
use crate::runtime::part::Part;
use crate::runtime::services::{Run, Service, ServiceKind};
use crate::sync::Mutex;
use crate::{Error, Result, Signal};
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;

/// The most shared signals of one runtime.
pub const MAX_IPC_SIGNALS: usize = if cfg!(target_os = "none") { 0 } else { 127 };

/// A slab of one signal, so that references to it are like any other signal's. It follows the
/// signal in the private page.
struct Entry {
    value: NonNull<[SlotValue<Signal>; 1]>,
    state: [SlotState; 1],
    slab: spin::Once<Slab<'static, Signal>>,
    /// The epoch that local watchers were last told of.
    seen: AtomicU32,
    /// Set while the first page is shared.
    handle: Mutex<Option<PagesName>>,
    mapping: Mapping,
}

impl Entry {
    fn slab(&self) -> &Slab<'_, Signal> {
        self.slab.wait()
    }

    fn shared_page(&self) -> Range<usize> {
        let start = self.mapping.base().addr().get();
        start..start + os::get().page_size()
    }

    fn unshare(&self, handle: &mut Option<PagesName>) {
        if let Some((pages, handle)) = os::get().shared_pages().zip(handle.take()) {
            // SAFETY: `share` was given this page, which stays mapped for late writes.
            unsafe { pages.unshare(self.shared_page(), handle) };
        }
    }
}

pub(crate) struct IpcSignals {
    /// Filled from the start, and kept until the runtime is gone.
    entries: [AtomicPtr<Entry>; MAX_IPC_SIGNALS],
    /// Bumped when the thread is to look at the entries again.
    changes: AtomicU32,
}

impl IpcSignals {
    pub const fn new() -> Self {
        Self { entries: [const { AtomicPtr::new(ptr::null_mut()) }; _], changes: AtomicU32::new(0) }
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        // SAFETY: an entry lasts as long as the runtime's signals. Acquire: pairs with `add_entry`.
        self.entries.iter().map_while(|entry| unsafe { entry.load(Acquire).as_ref() })
    }

    fn entry(&self, handle: SignalHandle) -> Option<&Entry> {
        self.entries().find(|entry| entry.value.addr().get() as u64 == handle.0)
    }

    /// The slab in whose first slot the signal with this handle would be.
    #[cold]
    pub fn slab_of(&self, handle: SignalHandle) -> Option<&Slab<'_, Signal>> {
        self.entry(handle).map(Entry::slab)
    }

    pub fn live(&self) -> impl Iterator<Item = &Signal> {
        self.entries().filter_map(|entry| entry.slab().kept_if_live(0))
    }

    /// What another process needs to attach `signal`.
    pub fn handle_of(&self, signal: &SignalRef) -> Option<IpcSignalHandle> {
        let name = (*self.entry(signal.handle())?.handle.lock(PLATFORM))?;
        Some(IpcSignalHandle(IpcHandle::of_pages(name, 0).to_words()))
    }

    fn add_entry(&self) -> Result<&Entry> {
        let page = os::get().page_size();
        let mapping = Mapping::new(os::get().memory(), 2 * page)?;
        let offset = (page + size_of::<Signal>()).next_multiple_of(align_of::<Entry>());
        // SAFETY: the signal and the entry lie apart in the fresh mapping, which the entry keeps,
        // and each is aligned. Any bytes are an unused slot.
        let entry: &Entry = unsafe {
            mapping.base().expose_provenance();
            let value = mapping.base().add(page - size_of::<AmdSignal>()).cast();
            let place: NonNull<Entry> = mapping.base().add(offset).cast();
            let (state, seen) = Default::default();
            let (slab, handle) = (spin::Once::new(), Mutex::new(None));
            place.write(Entry { value, state, slab, seen, handle, mapping });
            let entry = place.as_ref();
            entry.slab.call_once(|| Slab::new(&entry.state, value.as_ref(), PLATFORM));
            entry
        };
        let pointer = ptr::from_ref(entry).cast_mut();
        // Release: pairs with `entries`.
        let claim =
            |it: &AtomicPtr<Entry>| it.compare_exchange(ptr::null_mut(), pointer, Release, Relaxed);
        if self.entries.iter().any(|place| claim(place).is_ok()) {
            return Ok(entry);
        }
        // SAFETY: nothing else has seen the entry.
        drop(unsafe { ptr::read(&entry.mapping) });
        Err(Error::TooManySignals)
    }

    fn interrupt(&self) {
        // Release: pairs with the thread's load, so that it finds the change.
        self.changes.fetch_add(1, Release);
        os::get().shared_pages().inspect(|pages| pages.wake(&self.changes));
    }
}

impl Drop for IpcSignals {
    fn drop(&mut self) {
        for entry in self.entries() {
            entry.unshare(&mut entry.handle.lock(PLATFORM));
            // SAFETY: the runtime's signals are no longer used, and this is the entry's last use.
            drop(unsafe { ptr::read(&entry.mapping) });
        }
    }
}

impl Part<SignalSlab> {
    /// A new shared signal with this value or, given a handle, the one that it names.
    pub(crate) fn open_ipc<R>(
        &self,
        from: Option<&IpcSignalHandle>,
        value: i64,
        publish: impl FnOnce(Unique<'_, Signal>) -> R,
    ) -> Result<R> {
        let pages = os::get().shared_pages().ok_or(Error::Unsupported)?;
        let contents = match from.map(|from| IpcHandle::from_words(from.0)) {
            Some(from) => {
                Contents::Named(from.pages().filter(|_| from.size == 0).ok_or(Error::StaleHandle)?)
            }
            None => Contents::Zeros,
        };
        self.services.start_threads(ServiceKind::IpcSignals, self, 1)?;
        let (entry, slot) = loop {
            match self.ipc.entries().find_map(|entry| Some((entry, entry.slab().reserve()?))) {
                Some(found) => break found,
                None => self.ipc.add_entry()?,
            };
        };
        let mut handle = entry.handle.lock(PLATFORM);
        entry.unshare(&mut handle);
        // While the page is private, so that this writes nothing of a signal that is in use.
        let signal = self.reset_slot(slot, 0);
        // SAFETY: the page is the reserved entry's, and holds only integers. The words before the
        // signal are in it, and `add_entry` exposed them.
        unsafe {
            *handle = Some(pages.share(entry.shared_page(), contents, 0)?);
            if from.is_none() {
                signal.abi().cast_mut().write(AmdSignal::new(value));
            }
            signal.mark_shared();
        }
        let published = publish(signal);
        self.ipc.interrupt();
        self.services.event_loop.wake();
        Ok(published)
    }
}

impl Service for Part<SignalSlab> {
    fn poll(&self) -> bool {
        self.ipc.entries().fold(false, |has_news, entry| {
            let Some(signal) = entry.slab().kept_if_live(0) else {
                let mut handle = entry.handle.lock(PLATFORM);
                // The next signal is published under the lock.
                if entry.slab().kept_if_live(0).is_none() {
                    entry.unshare(&mut handle);
                }
                return has_news;
            };
            signal.relay(&entry.seen) | has_news
        })
    }

    fn idle(&self) -> Idle {
        Idle::polled_if(self.ipc.live().next().is_some())
    }

    fn stop(&self) {
        self.ipc.interrupt();
    }
}

impl Run for Part<SignalSlab> {
    const NAME: &'static core::ffi::CStr = c"aqlite-signals";

    fn run(&self) {
        // Acquire: pairs with `interrupt`.
        while let changes = self.ipc.changes.load(Acquire)
            && let (Some(pages), false) = (os::get().shared_pages(), self.services.is_stopping())
        {
            self.poll();
            let epochs = self.ipc.entries().filter_map(|entry| {
                Some((entry.slab().kept_if_live(0)?.shared_epoch(), entry.seen.load(Relaxed)))
            });
            pages.wait_for_any(&mut epochs.chain([(&self.ipc.changes, changes)]));
        }
    }
}
