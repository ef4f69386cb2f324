//! Links as agents. A link's queues, barriers and signals stay on this side, and only dispatches
//! cross.
//!
//! Whoever rings a queue forwards its dispatches. Each link has a thread that collects completions,
//! and one more thread resumes the queues whose barriers have been met. They start with the first
//! queue. In poll mode, polls do their work.

mod agent;
mod attachment;
mod pipeline;
mod pool;

pub(crate) use agent::LinkAgent;
pub(crate) use attachment::Attachment;
pub(crate) use pool::WindowPool;

use crate::atomic::{AtomicU32, Ordering::Relaxed};
use crate::host::BitSet;
use crate::runtime::Config;
use crate::runtime::agent::MAX_AGENTS;
use crate::runtime::event_loop::Idle;
use crate::runtime::os::PLATFORM;
use crate::runtime::part::{Link, Part, Shared};
use crate::runtime::services::{Run, Service, ServiceKind};
use crate::runtime::signal::SignalSlab;
use crate::runtime::storage::{Array, Size, Storage};
use crate::sync::Mutex;
use crate::{Error, Parker, Result, Wait};
use core::sync::atomic::AtomicBool;

/// The first nap between looks at a barrier whose signal wakes nobody.
const FIRST_POLL_NS: u64 = 20_000;

/// The part of a runtime that serves its links. The flags are relaxed: they guard no data, and
/// sleepers see them through their parker's fences.
pub(crate) struct Links {
    signals: Link<SignalSlab>,
    attachments: Mutex<Array<Option<Shared<Attachment>>>>,
    /// The queues to resume, as a [`BitSet`].
    due: Array<AtomicU32>,
    /// The queues whose barriers wait for a signal that wakes nobody, as a [`BitSet`].
    polled: Array<AtomicU32>,
    parker: Parker,
    has_barrier_thread: AtomicBool,
    /// Set only after the queues have closed, since that waits for completions.
    is_stopped: AtomicBool,
}

impl Links {
    pub fn size(config: &Config) -> Size {
        let set = Size::array::<AtomicU32>(BitSet::words_for(config.queues));
        let attachments =
            Size::array::<Option<Shared<Attachment>>>(MAX_AGENTS.min(config.agents) as usize);
        Part::<Self>::SIZE + attachments + set + set
    }

    pub fn new(storage: &mut Storage, config: &Config, signals: Link<SignalSlab>) -> Result<Self> {
        Ok(Self {
            signals,
            attachments: Mutex::new(
                storage.filled(MAX_AGENTS.min(config.agents) as usize, |_| None)?,
            ),
            due: storage.zeroed(BitSet::words_for(config.queues))?,
            polled: storage.zeroed(BitSet::words_for(config.queues))?,
            parker: Parker::new(),
            has_barrier_thread: false.into(),
            is_stopped: false.into(),
        })
    }

    /// Calls `visit` for each link, and returns whether any call gave true.
    fn for_each(&self, visit: impl Fn(&Attachment) -> bool) -> bool {
        self.attachments.lock(PLATFORM).iter().flatten().fold(false, |any, link| visit(link) | any)
    }

    /// Resumes the queues that are due or polled. Returns whether any got further.
    fn resume_queues(&self) -> bool {
        let (due, polled) = (BitSet(&self.due), BitSet(&self.polled));
        let queues = due.iter().filter(|&index| due.remove(index)).chain(polled.iter());
        queues.fold(false, |any, index| self.for_each(|link| link.forward(index)) | any)
    }

    fn set_polled(&self, index: u32, is_polled: bool) {
        if !is_polled {
            BitSet(&self.polled).remove(index);
        } else if BitSet(&self.polled).insert(index) {
            self.wake();
        }
    }

    fn has_polled(&self) -> bool {
        !BitSet(&self.polled).is_empty()
    }

    fn wake(&self) {
        self.parker.unpark(self.signals.hub());
        self.signals.services.event_loop.wake();
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        // An array does not drop its elements.
        self.attachments.lock(PLATFORM).fill(None);
    }
}

impl Part<Links> {
    /// Serves `new` in place of `old`, whose collector goes over to it.
    fn replace(&self, old: &Part<Attachment>, new: &Part<Attachment>) -> Result<()> {
        let mut attachments = self.attachments.lock(PLATFORM);
        // Under the lock, so that `stop` finds whichever is listed.
        self.signals.services.check_running()?;
        if let Some(listed) = attachments.iter_mut().flatten().find(|it| core::ptr::eq(&***it, old))
        {
            *listed = new.share();
        }
        old.stop_collecting();
        Ok(())
    }

    /// Begins to serve `link`, unless that has been done.
    fn serve(&self, link: &Part<Attachment>) -> Result<()> {
        let services = &self.signals.services;
        services.start_threads(ServiceKind::Links, self, 1)?;
        let mut attachments = self.attachments.lock(PLATFORM);
        // The list fills from its start.
        let is_its = |place: &&mut Option<Shared<Attachment>>| {
            place.as_ref().is_none_or(|listed| core::ptr::eq(&**listed, link))
        };
        let place = attachments.iter_mut().find(is_its).ok_or(Error::TooManyAgents)?;
        if place.is_none() && !services.poll_mode {
            services.add_thread(ServiceKind::Links, self)?;
        }
        *place = Some(link.share());
        Ok(())
    }
}

impl Service for Part<Links> {
    fn poll(&self) -> bool {
        self.resume_queues() | self.for_each(Attachment::poll)
    }

    fn idle(&self) -> Idle {
        Idle::polled_if(self.has_polled() || self.for_each(Attachment::is_busy))
    }

    fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
        self.attachments.lock(PLATFORM).iter().flatten().for_each(|link| link.stop_collecting());
        self.wake();
    }

    fn wake_task(&self, index: u32) {
        BitSet(&self.due).insert(index);
        self.wake();
    }
}

impl Run for Part<Links> {
    const NAME: &'static core::ffi::CStr = c"aqlite-link";

    /// The first thread resumes queues, and each later one collects for one link.
    fn run(&self) {
        if self.has_barrier_thread.swap(true, Relaxed) {
            let claim = || {
                let attachments = self.attachments.lock(PLATFORM);
                attachments.iter().flatten().find(|link| link.claim_collecting()).cloned()
            };
            return core::iter::from_fn(claim).for_each(|link| link.collect_until_stopped());
        }
        let is_stopped = || self.is_stopped.load(Relaxed);
        while !is_stopped() {
            let nap = self.has_polled().then_some(FIRST_POLL_NS);
            // It cannot time out.
            _ = self.parker.park_until(self.signals.hub(), Wait::FOREVER, nap, || {
                self.resume_queues() || self.has_polled() != nap.is_some() || is_stopped()
            });
        }
    }
}
