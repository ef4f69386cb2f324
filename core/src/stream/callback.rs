//! Completion callbacks, stored without a heap.

use crate::Result;
use core::mem::MaybeUninit;

/// The most that a callback may capture.
type Captures = MaybeUninit<[u64; 8]>;

/// A closure of up to 64 bytes that is told how a command ended. A panic in it aborts the process.
pub struct Callback {
    captures: Captures,
    /// With no outcome it drops them.
    call: unsafe fn(*const Captures, Option<Result<()>>),
}

impl Callback {
    /// A larger closure does not compile: capture a pointer to the data instead.
    pub fn new<F: FnOnce(Result<()>) + Send + 'static>(function: F) -> Self {
        const {
            assert!(
                size_of::<F>() <= size_of::<Captures>(),
                "the callback captures more than 64 bytes; capture a Box or an Arc instead"
            );
        }
        let mut captures = Captures::uninit();
        // SAFETY: an `F` fits.
        unsafe { captures.as_mut_ptr().cast::<F>().write_unaligned(function) };
        Self {
            captures,
            call: |captures, outcome| {
                // SAFETY: it gets `captures`, once.
                outcome.map_or((), unsafe { captures.cast::<F>().read_unaligned() })
            },
        }
    }

    /// Calls it.
    pub(super) fn call(self, outcome: Result<()>) {
        let this = core::mem::ManuallyDrop::new(self);
        // SAFETY: `new` made the function for these captures, and this consumes them.
        unsafe { (this.call)(&this.captures, Some(outcome)) }
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        // SAFETY: as in `call`.
        unsafe { (self.call)(&self.captures, None) }
    }
}

/// A callback, and the command that it waits for.
pub(super) struct Pending {
    pub sequence: u64,
    /// Known once the command has ended.
    pub outcome: Option<Result<()>>,
    pub callback: Callback,
}

/// Pending callbacks, by sequence and then in the order of registration.
pub(super) struct Callbacks<'a> {
    slots: &'a mut [MaybeUninit<Pending>],
    len: usize,
}

impl<'a> Callbacks<'a> {
    pub fn new(slots: &'a mut [MaybeUninit<Pending>]) -> Self {
        Self { slots, len: 0 }
    }

    pub fn all(&mut self) -> &mut [Pending] {
        // SAFETY: the first `len` slots are initialised.
        unsafe { core::slice::from_raw_parts_mut(self.slots.as_mut_ptr().cast(), self.len) }
    }

    pub fn is_full(&self) -> bool {
        self.len == self.slots.len()
    }

    pub fn first(&mut self) -> Option<&Pending> {
        self.all().first()
    }

    /// There must be room.
    pub fn insert(&mut self, pending: Pending) {
        let earlier = |other: &Pending| other.sequence <= pending.sequence;
        let place = self.all().partition_point(earlier);
        if let Some(moved) = self.slots.get_mut(place..=self.len) {
            // SAFETY: both ranges are inside `moved`, whose last slot is unused.
            unsafe {
                let first = moved.as_mut_ptr();
                first.copy_to(first.add(1), self.len - place);
                first.write(MaybeUninit::new(pending));
            }
            self.len += 1;
        }
    }

    /// Removes the first, if its command has ended.
    pub fn pop_ready(&mut self) -> Option<Pending> {
        self.first()?.outcome.as_ref()?;
        self.len -= 1;
        let first = self.slots.as_mut_ptr();
        // SAFETY: the first slot is initialised, and is overwritten or left outside `len`.
        unsafe {
            let pending = first.read().assume_init();
            first.copy_from(first.add(1), self.len);
            Some(pending)
        }
    }
}
