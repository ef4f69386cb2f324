//! The safe commands, other than launches.

use super::argument::Uses;
use super::enqueue::Command;
use super::{
    After, Argument, Buffer, Counters, Direction, Enqueue, Event, Pitched, Plain, Transfer,
};
use crate::atomic::Ordering::Relaxed;
use crate::stream::Step;
use crate::{Result, Wait};
use zerocopy::IntoBytes;

/// A buffer as the side of a copy, with pitches in items.
fn side<T: Plain>(buffer: &Buffer<T>, pitches: [usize; 2]) -> Pitched {
    let [row_pitch, slice_pitch] = pitches.map(|pitch| pitch.saturating_mul(size_of::<T>()) as u64);
    Pitched { row_pitch, slice_pitch, ..Pitched::linear(buffer.address(), buffer.bytes()) }
}

/// All of `from`, to the start of `to`.
pub(super) fn copy_of<T: Plain>(to: &Buffer<T>, from: &Buffer<T>) -> Result<Transfer> {
    Transfer::rectangle(side(to, [0; 2]), side(from, [0; 2]), [from.bytes(), 1, 1])
}

impl Enqueue<'_> {
    /// Does nothing, and completes when all before it has.
    ///
    /// # Errors
    /// [Those of any command](Enqueue#errors).
    pub fn marker(&self) -> Result<Event> {
        // SAFETY: a marker names nothing.
        unsafe { self.observed().submit(Command::new(&[Step::Marker]), &[]) }
    }

    /// Calls `function` on the stream's thread, after all earlier commands and before all later
    /// ones. An error, such as [`HostFailed`](crate::runtime::Error::HostFailed), fails the
    /// commands that wait for its event. A panic in it aborts the process.
    ///
    /// # Errors
    /// [`Error::Overlap`](crate::Error::Overlap) if two arguments conflict. Also [those of any
    /// command](Enqueue#errors).
    pub fn host_function<A, F>(&self, arguments: A, function: F) -> Result<Event>
    where
        A: Argument,
        F: FnOnce(A::View<'_>) -> Result<()> + Send + 'static,
    {
        let mut uses = Uses::default();
        arguments.declare(&mut uses)?;
        let shared = arguments.share();
        #[cfg(feature = "probe")]
        let function = move |view: A::View<'_>| {
            super::probe::traced(core::any::type_name::<F>(), || function(view))
        };
        // SAFETY: the closure may go to any thread, its buffers are declared, and it makes their
        // only view while the command is running.
        unsafe { self.on_host_once(&uses.all, move || function(shared.view(0))) }
    }

    /// Copies `items` to the start of `buffer`. They are [staged](Enqueue::write_raw), so the
    /// borrow ends here.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds) if the buffer is shorter than `items`.
    /// Otherwise as for [`Enqueue::write_raw`].
    pub fn write<T: Plain>(&self, buffer: &Buffer<T>, items: &[T]) -> Result<Event> {
        let buffer = buffer.slice(0..items.len())?;
        // SAFETY: the destination is the buffer.
        unsafe { self.write_using(buffer.address(), items.as_bytes(), &[buffer.used(true)]) }
    }

    /// Fills `items` from the start of `buffer`, and waits for that. To read without waiting, copy
    /// to another buffer and [map](Buffer::map) it later.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds) if the buffer is shorter than `items`,
    /// [`Error::WouldDeadlock`](crate::Error::WouldDeadlock) from the stream's own kernels and
    /// callbacks, or the failure of the copy. Also [those of any command](Enqueue#errors).
    pub fn read<T: Plain>(&self, buffer: &Buffer<T>, items: &mut [T]) -> Result<()> {
        let buffer = buffer.slice(0..items.len())?;
        let copy = Transfer::linear(
            items.as_mut_ptr().expose_provenance() as u64,
            buffer.address(),
            buffer.bytes(),
        )?;
        // Once the copy is accepted this call cannot give up, so whatever it might have to give up
        // on is awaited first: work that waits for the caller, or a parent that waits for the copy.
        if crate::runtime::context::is_in_callback() || self.slot.parents.load(Relaxed) > 0 {
            let listed = self.after.iter().filter_map(|after| match after {
                After::Event(event) => Some(event.find(&self.slot.streams).ok()?.1),
                _ => None,
            });
            let mut earlier = listed.chain(buffer.block.last_uses()).chain(self.slot.core().last());
            earlier.try_for_each(|event| event.wait_for_end(Wait::FOREVER))?;
            self.slot.check_not_calling()?;
        }
        // SAFETY: `items` stays borrowed until the command has ended, and nothing here unwinds.
        let event =
            unsafe { self.observed().submit(Command::transfer(&copy), &[buffer.used(false)]) }?;
        let event = self
            .slot
            .event(self.report_copy(Direction::DeviceToHost, copy.bytes(), event).sequence);
        let mut outcome = event.wait_for_end(Wait::FOREVER);
        while outcome.is_err() {
            outcome = crate::runtime::context::without_help(|| event.wait_for_end(Wait::FOREVER));
        }
        event.wait(Wait::NONE)
    }

    /// Copies all of `from` to the start of `to`.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds) if `to` is shorter than `from`, and
    /// [`Error::Overlap`](crate::Error::Overlap) if they share items. Also [those of any
    /// command](Enqueue#errors).
    pub fn copy<T: Plain>(&self, to: &Buffer<T>, from: &Buffer<T>) -> Result<Event> {
        self.copy_box((to, [0; 2]), (from, [0; 2]), [from.len(), 1, 1])
    }

    /// Copies a box of `size`: items in a row, rows in a slice, and slices. Each side is a buffer
    /// that starts at the box's first item, and the items from row to row and from slice to slice,
    /// with 0 for tight packing.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds) if the box leaves a buffer,
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if a pitch is too small for it,
    /// and [`Error::Overlap`](crate::Error::Overlap) if the two boxes share items. Also [those of
    /// any command](Enqueue#errors).
    pub fn copy_box<T: Plain>(
        &self,
        to: (&Buffer<T>, [usize; 2]),
        from: (&Buffer<T>, [usize; 2]),
        [width, rows, slices]: [usize; 3],
    ) -> Result<Event> {
        let size = [width.saturating_mul(size_of::<T>()), rows, slices].map(|length| length as u64);
        let copy = Transfer::rectangle(side(to.0, to.1), side(from.0, from.1), size)?;
        // SAFETY: both sides are inside their buffers.
        let event = unsafe {
            self.submit(Command::transfer(&copy), &[to.0.used(true), from.0.used(false)])
        }?;
        Ok(self.report_copy(Direction::DeviceToDevice, copy.bytes(), event))
    }

    /// Repeats `pattern`, of up to 128 bytes, a whole number of times over `buffer`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the pattern is empty or too
    /// long, or does not divide the buffer. Also [those of any command](Enqueue#errors).
    pub fn fill<T: Plain>(&self, buffer: &Buffer<T>, pattern: &[T]) -> Result<Event> {
        let fill = Transfer::fill(buffer.address(), buffer.bytes(), pattern.as_bytes())?;
        // SAFETY: the destination is the buffer.
        unsafe { self.submit(Command::transfer(&fill), &[buffer.used(true)]) }
    }

    /// As [`Enqueue::migrate_raw`], for a buffer.
    ///
    /// # Errors
    /// [Those of any command](Enqueue#errors).
    pub fn migrate<T: Plain>(&self, buffer: &Buffer<T>, to_host: bool) -> Result<Event> {
        self.migrate_using(buffer.address(), buffer.bytes(), to_host, &[buffer.used(false)])
    }

    /// Drops this handle to a buffer once all earlier commands have completed.
    ///
    /// # Errors
    /// [Those of any command](Enqueue#errors).
    pub fn free<T: Plain>(&self, buffer: Buffer<T>) -> Result<Event> {
        self.host_function((), move |()| {
            drop(buffer);
            Ok(())
        })
    }

    /// Sets this stream's [`Counters`] to zero, and starts them. On a GPU they count the dispatches
    /// that the stream sends; for the hardware's counters, pass its own [packets](Enqueue::packet).
    ///
    /// # Errors
    /// [Those of any command](Enqueue#errors).
    pub fn begin_counters(&self) -> Result<Event> {
        // SAFETY: there is no result.
        unsafe { self.switch_counters(core::ptr::null_mut(), &[]) }
    }

    /// Stops the counters, and stores them in the first item of `result`.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds) if `result` is empty. Also [those of any
    /// command](Enqueue#errors).
    pub fn end_counters(&self, result: &Buffer<Counters>) -> Result<Event> {
        let result = result.slice(0..1)?;
        // SAFETY: the result is the buffer.
        unsafe { self.switch_counters(result.items().as_ptr().cast(), &[result.used(true)]) }
    }
}
