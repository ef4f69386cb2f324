//! A combining lock, which is the doorbell protocol of an intercept queue: one thread drains the
//! ring, and the others leave it a note.
//!
//! One word holds RUNNING, AGAIN and a count of threads that wait to enter. A caller that finds
//! the lock taken sets AGAIN and returns; the holder cannot leave while AGAIN is set, except to
//! a waiter, which drains in its place. So no request is lost and ringing never waits.
//!
//! Others could then keep the holder for ever, so a drain may return `Some` to say that it has had
//! enough. The holder leaves, notes or not, and its caller must have somebody else drain.
//!
//! Most queues have one submitter, so with an asymmetric hub the lock can be *biased*: it stays
//! taken, and its owner enters by raising a flag and reading the word, with no atomic update. The
//! first other thread to come counts itself as a waiter, fences every thread, and reads the flag. If
//! the flag is down that thread ends the bias, and otherwise the owner does so as it leaves.

use crate::atomic::{AtomicU32, Ordering::*, cold_path, compiler_fence, note_write};
use crate::{Deadline, Error, Platform, Result, Wait};
use core::marker::PhantomData;
use core::sync::atomic::AtomicUsize;

const RUNNING: u32 = 1;
const AGAIN: u32 = 2;
const BIASED: u32 = 4;
const ONE_WAITER: u32 = 8;
/// The only state in which the bias's owner may enter.
const OWNERS: u32 = RUNNING | BIASED;

/// One thread's requests in a row that bias the lock. They repay the fence that ends the bias.
const STREAK: u32 = if cfg!(loom) { 1 } else { 1024 };

#[derive(Default)]
struct Bias {
    is_possible: bool,
    /// A thread's id, or 0. It never changes, since a former owner could still raise the flag.
    /// Relaxed: a thread finds its own id here only if it stored it.
    owner: AtomicUsize,
    is_inside: AtomicU32,
    /// Who made the last uncontended requests, and how many. Only the holder uses these.
    last_thread: AtomicUsize,
    streak: core::sync::atomic::AtomicU32,
}

impl Bias {
    /// Counts an uncontended request, and returns whether it earns `thread` the bias.
    #[inline(always)]
    fn is_earned_by(&self, thread: usize) -> bool {
        let streak = if self.last_thread.load(Relaxed) == thread {
            self.streak.load(Relaxed) + 1
        } else {
            1
        };
        self.last_thread.store(thread, Relaxed);
        self.streak.store(if streak == STREAK { 0 } else { streak }, Relaxed);
        let owner = self.owner.load(Relaxed);
        let is_earned = streak == STREAK && self.is_possible && (owner == 0 || owner == thread);
        if is_earned {
            self.owner.store(thread, Relaxed);
        }
        is_earned
    }
}

/// The calling thread's [id](Platform::thread_id) on a lock's platform.
pub(crate) struct Caller(usize, PhantomData<*const ()>);

impl Caller {
    /// For a host that knows the id without a call.
    ///
    /// # Safety
    /// `thread` is the caller's id on the platform of each lock that is given the result.
    #[inline(always)]
    pub unsafe fn new(thread: usize) -> Self {
        Self(thread, PhantomData)
    }
}

/// Guards a `T` that the holder may reach again from inside its own calls, so `T` uses cells.
pub(crate) struct CombiningLock<T> {
    state: AtomicU32,
    /// The holder's thread id. A thread finds its own id here only while it holds the lock.
    holder: AtomicUsize,
    platform: &'static dyn Platform,
    #[cfg(feature = "host")]
    bias: Bias,
    value: T,
}

// SAFETY: only the holder of the lock gets a reference to the value, and only for a call.
unsafe impl<T: Send> Sync for CombiningLock<T> {}

impl<T> CombiningLock<T> {
    /// With `is_asymmetric`, the platform's fence reaches every thread.
    #[cfg_attr(not(feature = "host"), allow(unused_variables))]
    pub fn new(platform: &'static dyn Platform, is_asymmetric: bool, value: T) -> Self {
        Self {
            state: AtomicU32::new(0),
            holder: AtomicUsize::new(0),
            platform,
            #[cfg(feature = "host")]
            bias: Bias { is_possible: is_asymmetric, ..Bias::default() },
            value,
        }
    }

    /// Firmware is spared the code.
    #[inline(always)]
    fn bias(&self) -> Option<&Bias> {
        core::cfg_select! {
            feature = "host" => { Some(&self.bias) }
            _ => { None }
        }
    }

    #[inline(always)]
    pub fn caller(&self) -> Caller {
        Caller(self.platform.thread_id(), PhantomData)
    }

    /// Sees to it that a drain runs after this call began: here, or on the holder's thread. The
    /// first turn is `first`, which is inlined, and any others are `drain`. Both get `context`.
    #[inline(always)]
    pub fn request<C, U>(
        &self,
        Caller(thread, _): Caller,
        mut context: C,
        first: impl FnOnce(&mut C, &T) -> Option<U>,
        drain: fn(&mut C, &T) -> Option<U>,
    ) -> Option<U> {
        let mut bias: Option<&Bias> = None;
        if let Some(own) = self.bias()
            && own.owner.load(Relaxed) == thread
            && own.is_inside.load(Relaxed) == 0
        {
            own.is_inside.store(1, Relaxed);
            // Pairs with the fence in `revoke`: it sees the flag, or this sees its count.
            compiler_fence(SeqCst);
            if self.state.load(Relaxed) == OWNERS {
                bias = Some(own);
            } else if !self.leave_biased(own) {
                return self.leave_slowly(None, context, drain);
            }
        }
        if bias.is_none() {
            // Acquire: pairs with the last holder's release.
            if self.state.compare_exchange(0, RUNNING, Acquire, Relaxed).is_err()
                && !self.enter_or_note()
            {
                return None;
            }
            self.holder.store(thread, Relaxed);
        }
        note_write(&self.value);
        let unfinished = first(&mut context, &self.value);
        let has_left = match (bias, self.bias()) {
            (Some(own), _) => self.leave_biased(own),
            (None, Some(bias)) if bias.is_earned_by(thread) => self.try_leave(OWNERS),
            _ => self.try_leave(0),
        };
        if has_left { unfinished } else { self.leave_slowly(unfinished, context, drain) }
    }

    /// Returns whether the caller has the lock. A note carries its packets to the holder, which
    /// acquires it in `leave_slowly`.
    #[inline(always)]
    fn enter_or_note(&self) -> bool {
        const CAN_BIAS: bool = cfg!(feature = "host");
        let enter = |state: u32| match state {
            0 => RUNNING,
            OWNERS if CAN_BIAS => OWNERS,
            _ => state | AGAIN,
        };
        match self.update(enter) {
            OWNERS if CAN_BIAS => self.wait_to_enter(Wait::NONE).is_ok(),
            before => before == 0,
        }
    }

    /// Lowers the owner's flag. Returns false if that leaves the caller as an ordinary holder.
    #[inline(always)]
    fn leave_biased(&self, bias: &Bias) -> bool {
        // Release: pairs with `revoke`.
        bias.is_inside.store(0, Release);
        // Pairs with the fence in `revoke`: it sees the flag down, or this sees its count.
        compiler_fence(SeqCst);
        let state = self.state.load(Relaxed);
        if state == OWNERS {
            return true;
        }
        cold_path();
        state & BIASED == 0 || self.state.fetch_and(!BIASED, Relaxed) & BIASED == 0
    }

    /// Frees a biased lock unless its owner is inside. The caller counts as a waiter, so no later
    /// bias can begin meanwhile.
    fn revoke(&self, bias: &Bias) {
        self.platform.fence_all_threads();
        // Acquire: pairs with `leave_biased`.
        if bias.is_inside.load(Acquire) == 0 {
            self.update(|state| if state & BIASED == 0 { state } else { state & !OWNERS });
        }
    }

    /// Runs `change` as the holder, waiting for its turn, then drains for those who left notes.
    /// From inside the holder's own calls it runs `change` at once, with `false`, and leaves a note.
    ///
    /// In a runtime it leaves only a note, and fails, if its turn has not come within `wait`.
    pub fn with<C, U>(
        &self,
        wait: Wait,
        change: impl FnOnce(&T, bool),
        mut context: C,
        drain: fn(&mut C, &T) -> Option<U>,
    ) -> Result<Option<U>> {
        if self.is_held_here() {
            self.state.fetch_or(AGAIN, Relaxed);
            change(&self.value, false);
            return Ok(None);
        }
        self.wait_to_enter(wait)?;
        note_write(&self.value);
        change(&self.value, true);
        let unfinished = drain(&mut context, &self.value);
        Ok(if self.try_leave(0) {
            unfinished
        } else {
            self.leave_slowly(unfinished, context, drain)
        })
    }

    /// # Safety
    /// The caller uses only those parts of the value that threads may share.
    pub unsafe fn unguarded(&self) -> &T {
        &self.value
    }

    /// Whether the caller is inside one of the holder's calls.
    pub fn is_held_here(&self) -> bool {
        let thread = self.platform.thread_id();
        let is_inside =
            |bias: &Bias| bias.owner.load(Relaxed) == thread && bias.is_inside.load(Relaxed) != 0;
        self.holder.load(Relaxed) == thread || self.bias().is_some_and(is_inside)
    }

    /// Whether a thread waits to enter. The drain should then return; that thread carries on.
    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.state.load(Relaxed) >= ONE_WAITER
    }

    fn wait_to_enter(&self, wait: Wait) -> Result<()> {
        const CAN_GIVE_UP: bool = cfg!(feature = "host");
        let deadline =
            if CAN_GIVE_UP { wait.deadline(self.platform.now()) } else { Deadline::NEVER };
        if let (OWNERS, Some(bias)) = (self.state.fetch_add(ONE_WAITER, Relaxed), self.bias()) {
            self.revoke(bias);
        }
        loop {
            let is_late = CAN_GIVE_UP && self.platform.now() >= deadline.0;
            // A holder may have stopped draining for this waiter's sake, so giving up leaves a note.
            let enter = |state: u32| match state & RUNNING {
                0 => Some((state - ONE_WAITER) & !AGAIN | RUNNING),
                _ => is_late.then(|| (state - ONE_WAITER) | AGAIN),
            };
            // Acquire: pairs with the last holder's release, and with the notes cleared here.
            // Release: a note carries what the caller has stored.
            match self.state.fetch_update(AcqRel, Relaxed, enter) {
                Ok(state) if CAN_GIVE_UP && state & RUNNING != 0 => {
                    return Err(Error::WouldDeadlock);
                }
                Ok(_) => break,
                Err(state) => self.platform.wait(&self.state, state, deadline),
            }
        }
        self.holder.store(self.platform.thread_id(), Relaxed);
        Ok(())
    }

    #[inline(always)]
    fn try_leave(&self, next: u32) -> bool {
        self.holder.store(0, Relaxed);
        // Release: hands the value to the next holder.
        self.state.compare_exchange(RUNNING, next, Release, Relaxed).is_ok()
    }

    /// There is a note or a waiter.
    #[cold]
    #[inline(never)]
    fn leave_slowly<C, U>(
        &self,
        mut unfinished: Option<U>,
        mut context: C,
        drain: fn(&mut C, &T) -> Option<U>,
    ) -> Option<U> {
        self.bias().inspect(|bias| bias.streak.store(0, Relaxed));
        loop {
            let before = self.update(match unfinished {
                Some(_) => |state| state & !(RUNNING | AGAIN),
                None => |state| {
                    if state >= ONE_WAITER { state & !RUNNING } else { RUNNING }
                },
            });
            if before >= ONE_WAITER {
                self.platform.wake(&self.state);
                return None;
            }
            if unfinished.is_some() {
                return unfinished;
            }
            self.holder.store(self.platform.thread_id(), Relaxed);
            note_write(&self.value);
            unfinished = drain(&mut context, &self.value);
            if self.try_leave(0) {
                return unfinished;
            }
        }
    }

    /// Replaces the state, acquiring and releasing, and returns the old one.
    #[cold]
    #[inline(never)]
    fn update(&self, next: fn(u32) -> u32) -> u32 {
        let (Ok(before) | Err(before)) =
            self.state.fetch_update(AcqRel, Relaxed, |state| Some(next(state)));
        before
    }
}
