//! The stack of interceptors, and the writer that leads from one to the next.

use super::outlet::Outlet;
use crate::abi::Packet;
use crate::{Error, Result};
use core::cell::Cell;

/// One stage of an intercept queue. Calls for one queue never overlap.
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

/// Room for one interceptor.
#[derive(Clone, Copy)]
pub struct Stage<'a> {
    interceptor: Option<&'a dyn Interceptor>,
    /// 0 once detached. The stage stays in place until no call is under way.
    id: u64,
}

impl Stage<'_> {
    /// An unused stage.
    pub const EMPTY: Self = Self { interceptor: None, id: 0 };
}

/// Oldest first. An interceptor may change it in mid-call, hence the cells.
pub(super) struct Stack<'a> {
    stages: &'a [Cell<Stage<'a>>],
    len: Cell<usize>,
    has_detached: Cell<bool>,
}

impl<'a> Stack<'a> {
    pub fn new(stages: &'a mut [Stage<'a>]) -> Self {
        let stages = Cell::from_mut(stages).as_slice_of_cells();
        Self { stages, len: Cell::new(0), has_detached: Cell::new(false) }
    }

    #[inline]
    pub fn stages(&self) -> &'a [Cell<Stage<'a>>] {
        self.stages.get(..self.len.get()).unwrap_or_default()
    }

    pub fn push(&self, interceptor: &'a dyn Interceptor, id: InterceptorId) -> Result<()> {
        let stage = self.stages.get(self.len.get()).ok_or(Error::TooManyInterceptors)?;
        stage.set(Stage { interceptor: Some(interceptor), id: id.0 });
        self.len.set(self.len.get() + 1);
        Ok(())
    }

    /// Stops calls to the stages that `chosen` picks. Returns whether there were any.
    pub fn detach(&self, chosen: impl Fn(InterceptorId) -> bool) -> bool {
        let mut found = false;
        for stage in self.stages().iter().filter(|stage| stage.get().id != 0) {
            if chosen(InterceptorId(stage.get().id)) {
                stage.set(Stage { id: 0, ..stage.get() });
                self.has_detached.set(true);
                found = true;
            }
        }
        found
    }

    #[inline]
    pub fn needs_tidying(&self) -> bool {
        self.has_detached.get()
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
            if let Some(interceptor) = removed.interceptor {
                interceptor.detached();
            }
        }
        self.has_detached.set(false);
    }
}

/// Leads to the stages below an interceptor, and after them to the wrapped queue.
pub struct Writer<'w, 'a> {
    below: &'a [Cell<Stage<'a>>],
    outlet: &'w Outlet<'a>,
    index: u64,
}

impl<'w, 'a> Writer<'w, 'a> {
    #[inline]
    pub(super) fn new(below: &'a [Cell<Stage<'a>>], outlet: &'w Outlet<'a>, index: u64) -> Self {
        Self { below, outlet, index }
    }

    /// The index at which the user submitted the packet that is being rewritten.
    #[inline]
    pub fn index(&self) -> u64 {
        self.index
    }

    /// How many more final packets this rewrite may produce.
    pub fn remaining(&self) -> usize {
        self.outlet.remaining()
    }

    /// Passes packets on. It never waits: what does not fit the wrapped ring is kept for later.
    ///
    /// A write past [`Writer::remaining`] is refused whole and faults the queue, and so this and
    /// every later write fails with [`Error::RewriteTooLarge`].
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn write(&mut self, packets: &[Packet]) -> Result<()> {
        let mut below = self.below;
        while let Some((stage, rest)) = below.split_last().filter(|_| !packets.is_empty()) {
            below = rest;
            if let Stage { interceptor: Some(interceptor), id: 1.. } = stage.get() {
                interceptor.intercept(packets, &mut Self { below, ..*self });
                return self.outlet.verdict();
            }
        }
        self.outlet.accept(packets)
    }
}
