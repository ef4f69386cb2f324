//! The stack of interceptors, and the writer that leads from one to the next.

use super::forward::Forwarder;
use crate::abi::Packet;
use crate::{Error, Result};
use core::cell::Cell;
use core::ffi::c_void;
use core::ptr::NonNull;

/// One stage of an intercept queue. Calls for one queue never overlap. A panic in one aborts the
/// process if it runs behind a redirected doorbell. Otherwise it unwinds, and the queue stops for
/// good: other threads' attaching, detaching and closing then wait for ever.
///
/// # Safety
/// What it writes must be as sound to run as what it got (see `Reservation::publish`), and it
/// must keep the order that submitters rely on: a packet that it passes on may not start before
/// anything that its barrier bit, or a barrier before it, made it wait for.
#[allow(unsafe_code)]
pub unsafe trait Interceptor: Sync {
    /// Passes on, through any number of writes, whatever should run in place of `packets`.
    fn intercept(&self, packets: &[Packet], writer: &mut Writer<'_, '_>);

    /// Called once, after the last call to `intercept` has returned.
    fn detached(&self) {}
}

/// An interceptor that shows each packet and its index to a function, and changes nothing.
#[derive(Debug)]
pub struct Observer<F>(pub F);

// SAFETY: it writes exactly what it got.
#[allow(unsafe_code)]
unsafe impl<F: Fn(&Packet, u64) + Sync> Interceptor for Observer<F> {
    fn intercept(&self, packets: &[Packet], writer: &mut Writer<'_, '_>) {
        for packet in packets {
            (self.0)(packet, writer.index());
        }
        // A refusal has faulted the queue, which is how submitters learn of it.
        let _ = writer.write(packets);
    }
}

/// Names an attached interceptor within its queue. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InterceptorId(pub u64);

/// What an interceptor of HSA's C API passes packets on with.
pub(crate) type CWriter = unsafe extern "C" fn(packets: *const c_void, count: u64);
/// It gets the packets, their count, the user's index, its own data and the writer.
pub(crate) type CInterceptor =
    unsafe extern "C" fn(*const c_void, u64, u64, *mut c_void, Option<CWriter>);

/// Who gets a stage's packets.
#[derive(Clone, Copy)]
pub(crate) enum Callee<'a> {
    Rust(&'a dyn Interceptor),
    /// With the exposed address of its data. A closure around it would be one more indirect call.
    #[cfg(feature = "runtime")]
    C(CInterceptor, usize, CWriter),
}

/// Room for one interceptor.
#[derive(Clone, Copy)]
pub struct Stage<'a> {
    callee: Callee<'a>,
    /// Who is told of the stage's removal.
    interceptor: &'a dyn Interceptor,
    /// 0 once detached. The stage stays in place until no call is under way.
    id: u64,
}

impl Stage<'_> {
    /// An unused stage.
    pub const EMPTY: Self = Self { callee: Callee::Rust(&Bypass), interceptor: &Bypass, id: 0 };
}

/// Stands in for a detached interceptor, so that a write need not look for one.
struct Bypass;

// SAFETY: it writes exactly what it got.
#[allow(unsafe_code)]
unsafe impl Interceptor for Bypass {
    fn intercept(&self, packets: &[Packet], writer: &mut Writer<'_, '_>) {
        let _ = writer.write(packets);
    }
}

/// Oldest first, above the forwarder. An interceptor may change it in mid-call, hence the cells.
pub(crate) struct Stack<'a> {
    stages: &'a [Cell<Stage<'a>>],
    len: Cell<usize>,
    /// How many stages lie below the interceptor that is running.
    below: Cell<usize>,
    /// Where the user submitted the packet that is being rewritten.
    index: Cell<u64>,
    pub forwarder: Forwarder<'a>,
}

impl<'a> Stack<'a> {
    pub fn new(stages: &'a mut [Stage<'a>], forwarder: Forwarder<'a>) -> Self {
        Self {
            stages: Cell::from_mut(stages).as_slice_of_cells(),
            len: Cell::new(0),
            below: Cell::new(0),
            index: Cell::new(0),
            forwarder,
        }
    }

    fn stages(&self) -> &'a [Cell<Stage<'a>>] {
        self.stages.get(..self.len.get()).unwrap_or_default()
    }

    pub fn push(&self, callee: Callee<'a>, id: InterceptorId) -> Result<()> {
        let stage = self.stages.get(self.len.get()).ok_or(Error::TooManyInterceptors)?;
        #[allow(irrefutable_let_patterns, reason = "only a runtime has C's interceptors")]
        let interceptor = if let Callee::Rust(it) = callee { it } else { &Bypass };
        stage.set(Stage { callee, interceptor, id: id.0 });
        self.len.set(self.len.get() + 1);
        Ok(())
    }

    /// Stops calls to the stages that `chosen` picks. Returns whether there were any.
    pub fn detach(&self, chosen: impl Fn(InterceptorId) -> bool) -> bool {
        let mut found = false;
        for stage in self.stages().iter().filter(|stage| stage.get().id != 0) {
            if chosen(InterceptorId(stage.get().id)) {
                stage.set(Stage { interceptor: stage.get().interceptor, ..Stage::EMPTY });
                self.forwarder.unsettled.set(true);
                found = true;
            }
        }
        found
    }

    /// Takes out the detached stages and tells them. Only between packets.
    #[cold]
    pub fn tidy(&self) {
        // The stack is whole at each call of `detached`, which may itself attach or detach.
        while let Some(place) = self.stages().iter().position(|stage| stage.get().id == 0) {
            let mut removed = Stage::EMPTY;
            for stage in self.stages().iter().skip(place).rev() {
                removed = stage.replace(removed);
            }
            self.len.set(self.len.get() - 1);
            removed.interceptor.detached();
        }
    }

    /// Passes the user's packet number `index` through every stage.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn rewrite(&self, packet: &Packet, index: u64) {
        self.forwarder.begin(packet);
        self.index.set(index);
        self.pass_down(self.len.get(), core::slice::from_ref(packet));
        self.forwarder.end(packet);
    }

    /// [`Stack::rewrite`] in a frame of the host's.
    pub fn rewrite_in_frame(&self, packet: &Packet, index: u64) {
        #[cfg(feature = "host")]
        self.forwarder.host().call_interceptor(
            core::ptr::from_ref(self).expose_provenance(),
            &|| self.rewrite(packet, index),
            &|waiting| self.forwarder.help(waiting),
        );
        #[cfg(not(feature = "host"))]
        self.rewrite(packet, index);
    }

    /// What the interceptor that is running has written.
    #[inline(never)]
    fn write(&self, packets: &[Packet]) {
        self.pass_down(self.below.get(), packets);
    }

    /// Gives `packets` to the topmost of the lowest `stages` stages, or to the forwarder.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn pass_down(&self, stages: usize, packets: &[Packet]) {
        let top = stages.wrapping_sub(1);
        let Some(stage) = self.stages.get(top) else {
            return self.forwarder.accept(packets);
        };
        if !packets.is_empty() {
            self.below.set(top);
            match stage.get().callee {
                Callee::Rust(interceptor) => interceptor.intercept(packets, &mut Writer(self)),
                #[cfg(feature = "runtime")]
                #[allow(unsafe_code)]
                Callee::C(function, data, writer) => {
                    let (first, count) = (packets.as_ptr().cast(), packets.len() as u64);
                    let data = core::ptr::with_exposed_provenance_mut(data);
                    // SAFETY: whoever attached the function promised that it takes these arguments.
                    unsafe { function(first, count, self.index.get(), data, Some(writer)) }
                }
            }
            self.below.set(stages);
        }
    }
}

/// Leads to the stages below an interceptor, and after them to the wrapped queue.
pub struct Writer<'w, 'a>(&'w Stack<'a>);

impl Writer<'_, '_> {
    /// The index at which the user submitted the packet that is being rewritten.
    #[inline(always)]
    pub fn index(&self) -> u64 {
        self.0.index.get()
    }

    /// How many more final packets this rewrite may produce.
    pub fn remaining(&self) -> usize {
        self.0.forwarder.remaining()
    }

    /// Passes packets on. It never waits: what does not fit the wrapped ring is kept for later.
    ///
    /// # Errors
    /// [`Error::RewriteTooLarge`] for a write past [`Writer::remaining`], which is refused whole
    /// and faults the queue, and for every later write. [`Error::InvalidArgument`] from inside a
    /// marker's callback.
    #[inline]
    pub fn write(&mut self, packets: &[Packet]) -> Result<()> {
        self.0.write(packets);
        self.0.forwarder.verdict()
    }

    /// [`Writer::write`] for a caller that has no use for the result.
    #[doc(hidden)]
    #[inline(always)]
    pub fn pass_on(&mut self, packets: &[Packet]) {
        self.0.pass_down(self.0.below.get(), packets);
    }

    /// The writer of the innermost call of an interceptor.
    ///
    /// # Safety
    /// `raw` is the object of the frame of a call that this thread is in, and stays in.
    #[doc(hidden)]
    #[allow(unsafe_code)]
    #[inline(always)]
    pub unsafe fn from_raw(raw: NonNull<c_void>) -> Self {
        // SAFETY: `raw` points at the stack of a call that is still under way on this thread.
        Self(unsafe { raw.cast().as_ref() })
    }
}
