//! The one waiting loop: spin briefly, yield for a while, then sleep.

use super::Awaited;
use crate::atomic::{AtomicU32, Ordering::*, spin_loop};
use crate::sync::Spinner;
use crate::{Deadline, Error, Hub, Result, Wait};

/// Checks between two yields: about a microsecond.
const BURST: usize = 32;
/// The first nap of a waiter whose writer wakes nobody. Naps then double, up to the longest.
pub(crate) const POLL_NS: u64 = 20_000;
const LONGEST_POLL_NS: u64 = 8_000_000;
/// How long an active wait keeps a core that yielding does not give up.
#[cfg(feature = "host")]
const LONGEST_MONOPOLY_NS: u64 = 1_000_000;

/// Where a waiter sleeps, and how it asks to be woken.
#[derive(Clone, Copy)]
pub(crate) struct Spot<'a> {
    /// Bumped with release, then woken, by whoever answers `arm`.
    pub epoch: &'a AtomicU32,
    /// For the [`Spinner`].
    pub history: &'a AtomicU32,
    /// How many signals one check reads.
    pub breadth: usize,
    /// Whether a device, rather than another thread, is to end the wait.
    pub awaits_device: bool,
    pub awaited: Awaited,
    /// Asks for one wake-up, with a release. Returns a first nap if some writer wakes nobody.
    pub arm: &'a dyn Arm,
    /// The signals that may end the wait, by position.
    #[cfg(feature = "probe")]
    pub signal: &'a dyn Fn(usize) -> Option<crate::abi::SignalHandle>,
}

/// A closure for [`Spot::arm`]. The table of a `dyn Fn` would link a second copy of each.
pub(crate) trait Arm {
    fn arm(&self) -> Option<u64>;
}

impl<F: Fn() -> Option<u64>> Arm for F {
    fn arm(&self) -> Option<u64> {
        self()
    }
}

impl Hub {
    /// Waits until `ready`, which the caller has just found false.
    pub(crate) fn block(
        &self,
        wait: Wait,
        spot: &Spot<'_>,
        ready: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        if wait.nanoseconds == 0 {
            return Err(Error::Timeout);
        }
        let burst = if self.spin_ns == 0 { 0 } else { BURST / (1 + spot.breadth / 8) };
        let yields_first = Spinner::is_crowded(spot.history) && !wait.active && !spot.awaits_device;
        if !yields_first && spin(burst, ready) {
            return Ok(());
        }
        #[cfg(feature = "host")]
        self.host.set_waiting(true);
        let outcome = self.block_slowly(wait, spot, burst, ready);
        #[cfg(feature = "host")]
        self.host.set_waiting(false);
        outcome
    }

    #[inline(always)]
    fn block_slowly(
        &self,
        wait: Wait,
        spot: &Spot<'_>,
        burst: usize,
        ready: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let platform = self.platform;
        let mut now = platform.now();
        let deadline = wait.deadline(now);
        let mut spinner = Spinner::start(spot.history, now, self.spin_ns);
        let mut naps: u32 = 0;
        #[cfg(feature = "probe")]
        let mut listed = super::inspect::ListedWait::default();
        #[cfg(feature = "host")]
        let (started, mut yields_to_all): (u64, Option<bool>) = (now, None);
        loop {
            #[cfg(not(feature = "host"))]
            let (helped, stays_awake): (Option<bool>, bool) = (None, wait.active);
            #[cfg(feature = "host")]
            let (helped, stays_awake) = {
                let (Spot { awaited, awaits_device, .. }, waited_ns) = (*spot, now - started);
                let has_deadline = deadline != Deadline::NEVER;
                let waiting = super::Waiting { awaited, has_deadline, awaits_device, waited_ns };
                let helped = match self.host.help(&waiting) {
                    Err(_) if awaited == Awaited::Internal => Some(false),
                    Err(cause) => return if ready() { Ok(()) } else { Err(cause) },
                    Ok(helped) => helped,
                };
                let mut may_stay =
                    || *yields_to_all.get_or_insert_with(|| self.host.yields_to_all());
                (helped, wait.active && (waited_ns < LONGEST_MONOPOLY_NS || may_stay()))
            };
            if helped == Some(true) {
                naps = 0;
            } else if cfg!(feature = "amdgpu") && spot.awaits_device && now < spinner.until {
                // A device does not need this core, so yielding it would only cost a system call.
            } else if stays_awake {
                #[cfg(feature = "probe")]
                if now - started >= LONGEST_MONOPOLY_NS {
                    listed.show(self, spot);
                }
                platform.yield_now();
            } else if !spinner.linger(platform, now) {
                // Acquire: a bump that this load sees brings the writer's value with it.
                let epoch = spot.epoch.load(Acquire);
                let poll = spot.arm.arm().or((helped.is_some() || wait.active).then_some(POLL_NS));
                // Pairs with the writer's fence between its store and its look for sleepers:
                // either it sees the request, or `ready` sees the store.
                platform.fence_all_threads();
                if ready() {
                    break;
                }
                let nap =
                    poll.map_or(u64::MAX, |first| (first << naps).min(first.max(LONGEST_POLL_NS)));
                naps = (naps + 1).min(16);
                #[cfg(feature = "probe")]
                listed.show(self, spot);
                platform.wait(spot.epoch, epoch, deadline.min(Deadline(now.saturating_add(nap))));
            }
            if ready() || (naps == 0 && helped != Some(true) && spin(burst, ready)) {
                break;
            }
            now = platform.now();
            if now >= deadline.0 {
                spinner.finish(now);
                return if ready() { Ok(()) } else { Err(Error::Timeout) };
            }
        }
        if cfg!(feature = "host") {
            spinner.finish(platform.now());
        }
        Ok(())
    }
}

fn spin(checks: usize, ready: &mut dyn FnMut() -> bool) -> bool {
    (0..checks).any(|_| {
        spin_loop();
        ready()
    })
}
