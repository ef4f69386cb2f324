//! The slab of signals, in which a handle is simply a signal's address.
//!
//! Slots stay mapped until the runtime is gone, so a late write to a destroyed signal is harmless.
//! A stale handle is recognised until its slot is reused, after 256 more signals have been
//! destroyed or when the slab is full.

#[cfg(feature = "kfd")]
use super::devices;
use super::ipc::IpcSignals;
use crate::abi::SignalHandle;
use crate::atomic::cold_path;
use crate::host::{self, Unique, Vacant};
use crate::runtime::os;
use crate::runtime::os::OsPlatform;
use crate::runtime::part::{Group, Link, Part, Shared};
use crate::runtime::services::Services;
use crate::runtime::slab::{Ref, Slab, keep};
use crate::runtime::storage::{Size, Storage};
use crate::runtime::{Config, context};
use crate::signal::HelpWith;
use crate::{Error, Host, Hub, Result, Signal, Signals, Waiting};
use core::ptr;

const QUARANTINE: u32 = 256;

/// Keeps a signal's slot from being reused. It does not keep the runtime mapped.
pub(crate) type SignalRef = Ref<Signal>;

pub(crate) struct SignalSlab {
    pub(crate) slab: Slab<Signal>,
    pub(crate) ipc: IpcSignals,
    /// Set at once. It refers back to this slab, as its host.
    hub: spin::Once<Hub>,
    pub services: Link<Services>,
    #[cfg(feature = "kfd")]
    pub devices: devices::Attached,
}

impl SignalSlab {
    /// The room for the program's signals and `internal` more.
    pub fn size(config: &Config, internal: usize) -> Size {
        Part::<Self>::SIZE + Slab::<Signal>::size_in_pages(config.signals as usize + internal)
    }

    pub fn new(
        group: &mut Group,
        storage: &mut Storage,
        config: &Config,
        internal: usize,
        services: &Part<Services>,
    ) -> Result<Shared<Self>> {
        // Devices are given whole pages of signals.
        let slab = Slab::in_pages(storage, config.signals as usize + internal)?;
        let signals = Self {
            slab: slab.with(|slab| slab.with_limit(config.signals).with_quarantine(QUARANTINE)),
            ipc: IpcSignals::new(),
            hub: spin::Once::new(),
            // SAFETY: this becomes a later part of the same group.
            services: unsafe { services.link() },
            #[cfg(feature = "kfd")]
            devices: devices::Attached::default(),
        };
        let signals = group.add(storage, signals)?;
        let platform = OsPlatform::new(config.asymmetric_fences);
        // SAFETY: the hub is inside its host, which stays in its part.
        let host = unsafe { &*ptr::from_ref(&**signals) };
        let hub = Hub::new(platform).with_spin(config.spin).with_host(host);
        signals.hub.call_once(|| if platform.asymmetric { hub.asymmetric() } else { hub });
        Ok(signals)
    }

    #[inline(always)]
    pub fn hub(&self) -> &Hub {
        // SAFETY: `new` sets the hub before it returns the slab.
        unsafe { self.hub.get_unchecked() }
    }

    /// A signal for the runtime's own use, which does not count towards the limit.
    pub fn create_internal(&self, value: i64) -> Result<SignalRef> {
        self.create_own(value, true)
    }

    /// The same, for a signal that no device completes.
    pub fn create_private(&self, value: i64) -> Result<SignalRef> {
        self.create_own(value, false)
    }

    #[inline(never)]
    fn create_own(&self, value: i64, interrupts: bool) -> Result<SignalRef> {
        Ok(self.publish(self.fill(self.slab.reserve(), value, interrupts)?))
    }

    /// A signal of the program's.
    #[inline(always)]
    pub(crate) fn create(&self, value: i64) -> Result<Unique<'_, Signal>> {
        self.fill(self.slab.reserve_limited(), value, true)
    }

    #[inline(always)]
    #[cfg_attr(not(feature = "kfd"), allow(unused_variables))]
    fn fill<'s>(
        &self,
        slot: Option<Vacant<'s, Signal>>,
        value: i64,
        interrupts: bool,
    ) -> Result<Unique<'s, Signal>> {
        let Some(slot) = slot else {
            cold_path();
            return Err(Error::TooManySignals);
        };
        let signal = self.reset_slot(slot, value);
        #[cfg(feature = "kfd")]
        self.devices.share(signal.index(), &signal, interrupts)?;
        Ok(signal)
    }

    #[inline(always)]
    pub(super) fn reset_slot<'s>(
        &self,
        slot: Vacant<'s, Signal>,
        value: i64,
    ) -> Unique<'s, Signal> {
        // SAFETY: the slot is one of this part's, so the signal lasts no longer than the hub.
        let signal = slot.fill(|| Signal::new(unsafe { &*ptr::from_ref(self.hub()) }, value));
        signal.reset(value);
        signal
    }

    /// Lets lookups find a new signal of this slab, for as long as a reference to it is left.
    #[inline(always)]
    pub(crate) fn publish(&self, signal: Unique<'_, Signal>) -> SignalRef {
        // SAFETY: signals are held only by later parts, and by handles that keep the group.
        unsafe { keep(signal.publish()) }
    }

    /// The slot that `handle` points at, in use or not.
    #[inline(always)]
    pub fn index_of(&self, handle: SignalHandle) -> Option<u32> {
        self.slab.index_of(usize::try_from(handle.0).ok()?)
    }

    /// Whether the signal is one that the program made, and not the runtime's own.
    pub fn is_programs(&self, handle: SignalHandle) -> bool {
        self.index_of(handle).is_none_or(|index| self.slab.is_limited(index))
    }

    /// That slot with its slab, which for a shared signal is another.
    #[inline(always)]
    pub(crate) fn slot_of(&self, handle: SignalHandle) -> Option<(&host::Slab<'_, Signal>, u32)> {
        match self.index_of(handle) {
            Some(index) => Some((&self.slab, index)),
            None => Some((self.ipc.slab_of(handle)?, 0)),
        }
    }

    /// [`Signals::find`], with no call even in a library that is built for size.
    #[inline(always)]
    pub fn find_inline(&self, handle: SignalHandle) -> Option<&Signal> {
        let (slab, index) = self.slot_of(handle)?;
        slab.kept_if_live(index)
    }

    /// A reference to a signal that has not been destroyed.
    #[inline]
    pub fn retain(&self, handle: SignalHandle) -> Result<SignalRef> {
        let signal = self.slot_of(handle).and_then(|(slab, index)| slab.get_listed(index));
        // SAFETY: signals are held only by later parts, and by handles that keep the group.
        Ok(unsafe { keep(signal.ok_or(Error::InvalidSignal)?) })
    }

    /// The signal in a slot that has been used, whether or not it still is.
    pub fn at(&self, index: u32) -> Option<&Signal> {
        self.slab.kept(index)
    }

    /// `signal` for as long as the slab is borrowed, if it is one of the runtime's.
    pub fn kept(&self, signal: &Signal) -> Option<&Signal> {
        self.slot_of(signal.handle()).and_then(|(slab, index)| slab.kept(index))
    }

    /// The addresses of the slots, which start on a page.
    pub fn memory(&self) -> core::ops::Range<usize> {
        self.slab.addresses()
    }

    pub fn fail_all(&self, cause: Error) {
        let live = (0..self.slab.high_water()).filter_map(|index| self.slab.kept_if_live(index));
        live.chain(self.ipc.live()).for_each(|signal| signal.fail(cause));
    }
}

/// Packets may name a destroyed signal for as long as a waiter or a handler keeps it.
impl Signals for SignalSlab {
    #[inline]
    fn find(&self, handle: SignalHandle) -> Option<&Signal> {
        self.find_inline(handle)
    }
}

struct Helping<'a>(HelpWith<'a>);

impl context::Helper for Helping<'_> {
    fn help(&self, waiting: &Waiting) -> Result<Option<bool>> {
        self.0(waiting)
    }
}

impl Host for SignalSlab {
    fn set_waiting(&self, is_waiting: bool) {
        context::set_waiting(is_waiting);
    }

    fn help(&self, waiting: &Waiting) -> Result<Option<bool>> {
        Ok(match context::help(waiting)? {
            None | Some(false) if self.services.poll_mode => Some(self.services.poll()),
            helped => helped,
        })
    }

    #[cfg(feature = "probe")]
    fn list_waiter(
        &self,
        awaited: crate::Awaited,
        signal: &dyn Fn(usize) -> Option<SignalHandle>,
    ) -> Option<&'static crate::atomic::AtomicU64> {
        super::waiters::list(awaited, signal)
    }

    fn call_interceptor(&self, object: usize, call: &dyn Fn(), help: HelpWith<'_>) {
        context::enter(context::Role::Interceptor, object, Some(&Helping(help)), call);
    }

    fn wake_peers(&self, epoch: &crate::atomic::AtomicU32) {
        os::get().shared_pages().inspect(|pages| pages.wake(epoch));
    }

    fn notice_handler(&self) {
        self.services.event_loop.wake();
    }

    fn yields_to_all(&self) -> bool {
        !os::get().is_realtime()
    }

    #[cfg(feature = "kfd")]
    fn listen_for(&self, signal: SignalHandle) {
        Self::listen_for(self, signal);
    }

    #[cfg(feature = "kfd")]
    fn notice_failure(&self) {
        self.devices.notice_failure();
    }
}

impl Signals for Link<SignalSlab> {
    #[inline]
    fn find(&self, handle: SignalHandle) -> Option<&Signal> {
        self.find_inline(handle)
    }
}
