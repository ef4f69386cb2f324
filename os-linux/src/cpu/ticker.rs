//! Real samples on the CPU agent: a timer interrupts each busy worker, and the signal's handler
//! records where it was. A worker that is found idle a few times has its timer stopped, and sets
//! it again before its next kernel, so an idle agent takes no signals.

use super::timer::{self, Tick, Timer};
use crate::state::State;
use crate::sys::{clock, thread};
use aqlite_core::abi::{KernelDispatch, Sample};
use aqlite_core::{Dispatch, Error, Result};
use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::*;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicU64, compiler_fence};

const IDLE_TICKS: u32 = 8;

/// Takes samples, inside a signal handler.
pub(crate) trait Sink: Sync {
    fn take(&self, sample: &Sample, dispatch: &KernelDispatch);
}

/// The dispatch that a worker is inside. Its kernel is never given this, unlike the `Workgroup`,
/// which it holds uniquely, and which a signal handler therefore may not read.
#[repr(C)]
pub(crate) struct Running<'a> {
    pub packet: &'a KernelDispatch,
    pub packet_id: u64,
    /// [`Sample::correlation`], whose upper half is the queue's index.
    pub correlation: u64,
    dispatch: &'a Dispatch,
}

impl<'a> Running<'a> {
    #[inline]
    pub fn new(dispatch: &'a Dispatch, queue_index: u32, ring_size: u32) -> Self {
        let (packet, packet_id) = (dispatch.packet(), dispatch.id());
        let correlation = Sample::correlation_of(queue_index, packet_id, ring_size);
        Self { packet, packet_id, correlation, dispatch }
    }
}

/// Says what one worker is running. Zeroed memory is that of a worker that has not started.
/// Relaxed fields are shared only between the worker and its own signal handler.
#[repr(C, align(128))]
pub(crate) struct Gauge {
    /// Null outside a run of one dispatch's workgroups.
    pub running: AtomicPtr<Running<'static>>,
    /// Which of [`Dispatch::workgroups`] it is.
    position: AtomicU64,
    /// The timer may be stopped though sampling is on.
    dozing: AtomicBool,
    /// The handler may be using the sink.
    handling: AtomicBool,
    idle_ticks: AtomicU32,
    thread: AtomicI32,
    timer: Timer,
    state: AtomicPtr<State>,
}

impl Gauge {
    /// Calls `work`, during which samples are of `running`, from the workgroup at `position`.
    #[inline(always)]
    pub fn around<R>(&self, running: &Running<'_>, position: u64, work: impl FnOnce() -> R) -> R {
        self.reach(position);
        self.show(ptr::from_ref(running).cast_mut().cast());
        let result = work();
        self.show(ptr::null_mut());
        result
    }

    /// Calls `work`, which is no part of what is running, and may call [`Gauge::around`].
    pub fn aside(&self, work: impl FnOnce()) {
        let (running, position) = (self.running.load(Relaxed), self.position.load(Relaxed));
        self.show(ptr::null_mut());
        work();
        self.reach(position);
        self.show(running);
    }

    /// Says which workgroup comes next.
    #[inline(always)]
    pub fn reach(&self, position: u64) {
        self.position.store(position, Relaxed);
    }

    #[inline(always)]
    fn show(&self, running: *mut Running<'static>) {
        // These fences order this thread's accesses for its signal handler.
        compiler_fence(SeqCst);
        self.running.store(running, Relaxed);
        compiler_fence(SeqCst);
        if !running.is_null() && self.dozing.load(Relaxed) {
            self.rouse();
        }
    }

    #[cold]
    fn rouse(&self) {
        self.dozing.store(false, Relaxed);
        if let Some(state) = self.state() {
            // Without a timer this worker gives no samples; there is nobody to tell.
            let _ = self.wind(state);
        }
    }

    /// Sets the timer if sampling is on. SeqCst: of a worker that starts and a session that
    /// starts, one sees the other.
    fn wind(&self, state: &State) -> Result<()> {
        if let (thread @ 1.., interval @ 1..) =
            (self.thread.load(SeqCst), state.cpu.ticker.interval.load(SeqCst))
        {
            self.timer.create(thread, state.config.sampling_signal, ptr::from_ref(self).cast())?;
            self.timer.set(interval);
        }
        Ok(())
    }

    fn state(&self) -> Option<&'static State> {
        // SAFETY: the gauge is in the state's mapping.
        unsafe { self.state.load(Relaxed).as_ref() }
    }

    /// Makes the calling thread the gauge's worker.
    pub fn worker_starts(&self, state: &'static State) {
        self.state.store(ptr::from_ref(state).cast_mut(), Relaxed);
        self.dozing.store(true, Relaxed);
        self.thread.store(timer::thread_id(), SeqCst);
        timer::mask(libc::SIG_UNBLOCK, state.config.sampling_signal);
    }

    /// After this the gauge's handler never runs.
    pub fn worker_ends(&self, state: &State) {
        timer::mask(libc::SIG_BLOCK, state.config.sampling_signal);
        self.thread.store(0, SeqCst);
    }

    fn on_tick(&self, ticker: &Ticker, tick: &Tick) {
        // SAFETY: it is null unless an interrupted call of `around` has a shared reference to it.
        let Some(running) = (unsafe { self.running.load(Relaxed).as_ref() }) else {
            if self.idle_ticks.fetch_add(1, Relaxed) >= IDLE_TICKS {
                self.timer.set(0);
                self.idle_ticks.store(0, Relaxed);
                self.dozing.store(true, Relaxed);
            }
            return;
        };
        self.idle_ticks.store(0, Relaxed);
        // SeqCst, here and in `stop`: either this sees the end, or that waits for this.
        self.handling.store(true, SeqCst);
        if ticker.interval.load(SeqCst) != 0
            && let Some(sink) = ticker.sink.get()
        {
            let position = self.position.load(Relaxed);
            let bounds = running.dispatch.workgroups_in(position..position + 1).next();
            let offset = ptr::from_ref(self).addr() - ticker.gauges.as_ptr().addr();
            let sample = Sample {
                pc: tick.pc,
                exec_mask: 1,
                workgroup: bounds.map_or([0; 3], |bounds| bounds.id),
                hardware_id: (offset / size_of::<Self>()) as u32,
                timestamp: clock::now(),
                correlation: running.correlation,
                ..Sample::default()
            };
            ticker.overruns.fetch_add(u64::from(tick.overruns), Relaxed);
            sink.take(&sample, running.packet);
        }
        self.handling.store(false, SeqCst);
    }
}

extern "C" fn on_signal(_signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: this is a signal handler, and the signal is reserved for the gauges' timers. Each
    // sends it to its own worker, which keeps the state mapped until it has blocked the signal.
    unsafe {
        let errno = *libc::__errno_location();
        if let Some(tick) = Tick::new(info, context)
            && let Some(gauge) = tick.value.cast::<Gauge>().as_ref()
            && let Some(state) = gauge.state()
        {
            gauge.on_tick(&state.cpu.ticker, &tick);
        }
        *libc::__errno_location() = errno;
    }
}

/// The CPU agent's source of samples. It has one owner at a time, whose calls do not overlap.
pub(crate) struct Ticker {
    pub gauges: &'static [Gauge],
    /// Nanoseconds, or 0 while stopped.
    interval: AtomicU64,
    claimed: AtomicBool,
    installed: AtomicBool,
    sink: Cell<Option<&'static dyn Sink>>,
    pub overruns: AtomicU64,
}

// SAFETY: the sink is written only by the owner while stopped, and read only while started.
unsafe impl Sync for Ticker {}

impl Ticker {
    pub fn new(gauges: &'static [Gauge]) -> Self {
        Self {
            gauges,
            interval: AtomicU64::new(0),
            claimed: AtomicBool::new(false),
            installed: AtomicBool::new(false),
            sink: Cell::new(None),
            overruns: AtomicU64::new(0),
        }
    }

    /// In poll mode kernels run on the program's threads, which are not ours to interrupt.
    pub fn is_available(state: &State) -> bool {
        timer::HAS_PC && !state.config.poll_mode
    }

    /// Makes the caller the owner until [`Ticker::release`].
    pub fn claim(&self, state: &State) -> Result<()> {
        // Acquire: pairs with `release`.
        if self.claimed.swap(true, Acquire) {
            return Err(Error::AlreadyClaimed);
        }
        if !self.installed.load(Relaxed) {
            timer::install(state.platform, state.config.sampling_signal, on_signal)
                .inspect_err(|_| self.release())?;
            self.installed.store(true, Relaxed);
        }
        self.overruns.store(0, Relaxed);
        Ok(())
    }

    /// For the owner, while stopped. The handler stays, since a signal may be on its way.
    pub fn release(&self) {
        self.claimed.store(false, Release);
    }

    /// # Safety
    /// The caller is the owner, the ticker is stopped, and `sink` lives until it is stopped again.
    pub unsafe fn start(
        &self,
        state: &State,
        microseconds: u64,
        sink: &'static dyn Sink,
    ) -> Result<()> {
        self.sink.set(Some(sink));
        self.interval.store(microseconds * 1000, SeqCst);
        self.gauges.iter().try_for_each(|gauge| gauge.wind(state)).inspect_err(|_| self.stop())
    }

    /// No sample is taken after this returns.
    pub fn stop(&self) {
        self.interval.store(0, SeqCst);
        for gauge in self.gauges {
            gauge.timer.set(0);
            while gauge.handling.load(SeqCst) {
                thread::yield_now();
            }
        }
    }

    /// Once the workers have ended, except perhaps the calling one.
    pub fn shut_down(&self, state: &State) {
        if self.installed.swap(false, Relaxed) {
            self.stop();
            for gauge in self.gauges {
                if gauge.thread.load(SeqCst) == timer::thread_id() {
                    gauge.worker_ends(state);
                }
                gauge.timer.delete();
            }
            timer::uninstall(state.platform, state.config.sampling_signal, on_signal);
        }
    }
}
