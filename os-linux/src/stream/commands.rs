//! The safe commands, other than launches.

use super::argument::Uses;
use super::enqueue::{Draft, wait_for_end};
use super::{Argument, Buffer, Counters, Direction, Enqueue, Event, Pitched, Plain, Transfer};
use aqlite_core::stream::Step;
use aqlite_core::{Error, Result, Wait};
use core::ffi::c_int;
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
    pub fn marker(&self) -> Result<Event> {
        // SAFETY: a marker names nothing.
        unsafe { self.observed().submit(&Draft::new(&[Step::Marker])) }
    }

    /// Calls `function` on the stream's thread, after all earlier commands and before all later
    /// ones. An error, such as [`Error::HostFailed`], fails the commands that wait for its event.
    /// A panic in it aborts the process.
    pub fn host_function<A, F>(&self, arguments: A, function: F) -> Result<Event>
    where
        A: Argument,
        F: FnOnce(A::View<'_>) -> Result<()> + Send + 'static,
    {
        let mut uses = Uses::default();
        arguments.declare(&mut uses)?;
        let (shared, mut function) = (arguments.share(), Some(function));
        let once = move || {
            // SAFETY: the command is running, and this is its only view.
            let outcome =
                function.take().map_or(Ok(()), |function| function(unsafe { shared.view(0) }));
            outcome.map_err(
                |cause| {
                    if cause == Error::WouldBlock { Error::HostFailed } else { cause }
                },
            )
        };
        // SAFETY: the closure may go to any thread, and its buffers are declared.
        unsafe { self.on_host(&uses.all, once) }
    }

    /// Copies `items` to the start of `buffer`. They are [staged](Enqueue::write_raw), so the
    /// borrow ends here.
    pub fn write<T: Plain>(&self, buffer: &Buffer<T>, items: &[T]) -> Result<Event> {
        let buffer = buffer.slice(0..items.len())?;
        // SAFETY: the destination is the buffer.
        unsafe { self.write_using(buffer.address(), items.as_bytes(), &[buffer.used(true)]) }
    }

    /// Fills `items` from the start of `buffer`, and waits for that. To read without waiting, copy
    /// to another buffer and [map](Buffer::map) it later.
    pub fn read<T: Plain>(&self, buffer: &Buffer<T>, items: &mut [T]) -> Result<()> {
        let buffer = buffer.slice(0..items.len())?;
        let copy = Transfer::linear(
            items.as_mut_ptr().expose_provenance() as u64,
            buffer.address(),
            buffer.bytes(),
        )?;
        if self.slot.is_calling() {
            return Err(Error::WouldDeadlock);
        }
        // SAFETY: `items` stays borrowed until the command has ended, and nothing here unwinds.
        let event = unsafe { self.observed().transfer_using(&copy, &[buffer.used(false)]) }?;
        let found =
            aqlite_core::stream::Event { stream: &self.slot.core, sequence: event.to_raw()[1] };
        self.copied(Direction::DeviceToHost, copy.bytes(), event);
        while wait_for_end(found, Wait::FOREVER).is_err() {}
        found.wait(Wait::NONE)
    }

    /// Copies all of `from` to the start of `to`.
    pub fn copy<T: Plain>(&self, to: &Buffer<T>, from: &Buffer<T>) -> Result<Event> {
        self.copy_box((to, [0; 2]), (from, [0; 2]), [from.len(), 1, 1])
    }

    /// Copies a box of `size`: items in a row, rows in a slice, and slices. Each side is a buffer
    /// that starts at the box's first item, and the items from row to row and from slice to slice,
    /// with 0 for tight packing.
    pub fn copy_box<T: Plain>(
        &self,
        to: (&Buffer<T>, [usize; 2]),
        from: (&Buffer<T>, [usize; 2]),
        [width, rows, slices]: [usize; 3],
    ) -> Result<Event> {
        let size = [width.saturating_mul(size_of::<T>()), rows, slices].map(|length| length as u64);
        let copy = Transfer::rectangle(side(to.0, to.1), side(from.0, from.1), size)?;
        // SAFETY: both sides are inside their buffers.
        let event = unsafe { self.transfer_using(&copy, &[to.0.used(true), from.0.used(false)]) }?;
        Ok(self.copied(Direction::DeviceToDevice, copy.bytes(), event))
    }

    /// Repeats `pattern`, of up to 128 bytes, a whole number of times over `buffer`.
    pub fn fill<T: Plain>(&self, buffer: &Buffer<T>, pattern: &[T]) -> Result<Event> {
        let fill = Transfer::fill(buffer.address(), buffer.bytes(), pattern.as_bytes())?;
        // SAFETY: the destination is the buffer.
        unsafe { self.transfer_using(&fill, &[buffer.used(true)]) }
    }

    /// As [`Enqueue::migrate_raw`], for a buffer.
    pub fn migrate<T: Plain>(&self, buffer: &Buffer<T>, to_host: bool) -> Result<Event> {
        self.migrate_using(buffer.address(), buffer.bytes(), to_host, &[buffer.used(false)])
    }

    /// Drops this handle to a buffer once all earlier commands have completed.
    pub fn free<T: Plain>(&self, buffer: Buffer<T>) -> Result<Event> {
        self.host_function((), move |()| {
            drop(buffer);
            Ok(())
        })
    }

    /// Fills `buffer` from a file at `offset`, as [`Enqueue::transfer_file`] does. The
    /// descriptor is one that the caller owns or has borrowed.
    pub fn read_file<T: Plain>(
        &self,
        buffer: &Buffer<T>,
        descriptor: c_int,
        offset: u64,
    ) -> Result<Event> {
        let (range, uses) = ((buffer.address(), buffer.bytes()), [buffer.used(true)]);
        // SAFETY: the range is the buffer.
        unsafe { self.transfer_file_using((descriptor, offset), range, false, &uses) }
    }

    /// Writes `buffer` to a file at `offset`, as [`Enqueue::transfer_file`] does. The
    /// descriptor is one that the caller owns or has borrowed.
    pub fn write_file<T: Plain>(
        &self,
        buffer: &Buffer<T>,
        descriptor: c_int,
        offset: u64,
    ) -> Result<Event> {
        let (range, uses) = ((buffer.address(), buffer.bytes()), [buffer.used(false)]);
        // SAFETY: the range is the buffer.
        unsafe { self.transfer_file_using((descriptor, offset), range, true, &uses) }
    }

    /// Sets this stream's [`Counters`] to zero, and starts them. On a GPU they count the dispatches
    /// that the stream sends; for the hardware's counters, pass its own [packets](Enqueue::packet).
    pub fn begin_counters(&self) -> Result<Event> {
        // SAFETY: there is no result.
        unsafe { self.switch_counters(core::ptr::null_mut(), &[]) }
    }

    /// Stops the counters, and stores them in the first item of `result`.
    pub fn end_counters(&self, result: &Buffer<Counters>) -> Result<Event> {
        let result = result.slice(0..1)?;
        // SAFETY: the result is the buffer.
        unsafe { self.switch_counters(result.items().as_ptr().cast(), &[result.used(true)]) }
    }
}
