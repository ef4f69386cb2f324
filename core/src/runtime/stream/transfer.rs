//! Copies and fills. Each safe command is a raw one that is told which buffers its addresses are in.

use super::{Activity, After, Buffer, Direction, Enqueue, Event, Pitched, Plain, Transfer};
use crate::atomic::Ordering::Relaxed;
use crate::runtime::context;
use crate::stream::{Command, Step};
use crate::{Error, Result, Wait};
use zerocopy::IntoBytes;

/// A copy of a box whose sizes and pitches are in items.
pub(super) fn box_copy<T: Plain>(
    to: (&Buffer<T>, [usize; 2]),
    from: (&Buffer<T>, [usize; 2]),
    [width, rows, slices]: [usize; 3],
) -> Result<Transfer> {
    let bytes = |items: usize| items.saturating_mul(size_of::<T>()) as u64;
    let [to, from] = [to, from].map(|(buffer, pitches)| {
        let [row_pitch, slice_pitch] = pitches.map(bytes);
        Pitched { row_pitch, slice_pitch, ..Pitched::linear(buffer.address(), buffer.bytes()) }
    });
    Transfer::rectangle(to, from, [bytes(width), rows as u64, slices as u64])
}

impl Enqueue<'_> {
    /// Refuses a side that no engine could use. A buffer needs no check.
    pub(super) fn check(&self, transfer: &Transfer) -> Result<()> {
        if self.uses.is_empty() { self.slot.streams.router().check(transfer) } else { Ok(()) }
    }

    /// Tells tools of a copy.
    pub(super) fn report_copy(&self, direction: Direction, bytes: u64, event: Event) -> Event {
        self.slot.streams.report(self.slot.open().id, Activity::Copy { direction, bytes, event });
        event
    }

    /// Makes a copy or a fill: linear or pitched, of device, peer, shared or host memory.
    /// `direction` is what tools are told of a copy.
    ///
    /// # Errors
    /// [Those of any command](Enqueue#errors).
    ///
    /// # Safety
    /// Until the command has ended, both sides stay valid, the source unchanged, and the
    /// destination unused.
    pub unsafe fn transfer(&self, transfer: &Transfer, direction: Direction) -> Result<Event> {
        self.check(transfer)?;
        let system = self.system_scope();
        let this = if direction == Direction::DeviceToDevice { self } else { &system };
        // SAFETY: the caller keeps both sides.
        let event = unsafe { this.submit(Command::transfer(transfer)) }?;
        Ok(match transfer.pattern() {
            None => self.report_copy(direction, transfer.bytes(), event),
            Some(_) => event,
        })
    }

    /// Copies `bytes` to `address`. They are staged before this returns, in pieces of a quarter of
    /// the kernarg ring. A time limit is for the first piece.
    ///
    /// # Errors
    /// For more than one piece, [`Error::ArgumentsTooLarge`] with [`Enqueue::try_now`], and
    /// [`Error::WouldDeadlock`] from the stream's own kernels and callbacks. A fault may stop the
    /// write between two pieces. Also [those of any command](Enqueue#errors).
    ///
    /// # Safety
    /// The destination stays valid and unused until the command has ended.
    pub unsafe fn write_raw(&self, address: u64, bytes: &[u8]) -> Result<Event> {
        const START: usize = size_of::<Transfer>().next_multiple_of(64);
        let piece = self.slot.open().kernarg_bytes / 4;
        match bytes.len() > piece {
            true if self.wait == Wait::NONE => return Err(Error::ArgumentsTooLarge),
            true => self.slot.check_not_calling()?,
            false => {}
        }
        self.check(&Transfer::linear(address, bytes.as_ptr().addr() as u64, bytes.len() as u64)?)?;
        let (continued, mut done) = (self.continued(), 0);
        loop {
            let rest = bytes.get(done..).unwrap_or_default();
            let (len, to) = (rest.len().min(piece), address + done as u64);
            // SAFETY: the block has room for a transfer and `len` bytes. If `to` is inside the
            // stream's own ring, the transfer is left empty.
            let write = |block: *mut u8| unsafe {
                let staged = block.add(START);
                staged.copy_from_nonoverlapping(rest.as_ptr(), len);
                let transfer = Transfer::linear(to, staged.expose_provenance() as u64, len as u64);
                block.cast::<Transfer>().write(transfer.unwrap_or(Transfer::NOTHING));
            };
            let command = Command::new(&[Step::Transfer]).arguments_with(START + len, 64, &write);
            // SAFETY: the block starts with the transfer, and holds its source.
            let event = unsafe { if done == 0 { self } else { &continued }.submit(command) }?;
            done += len;
            if done == bytes.len() {
                return Ok(self.report_copy(Direction::HostToDevice, done as u64, event));
            }
        }
    }

    /// Makes `len` bytes at `address` readable at `host`, which may be the same place. With
    /// `discard`, the caller will overwrite them, so they are not copied.
    ///
    /// # Errors
    /// [`Error::Overlap`] if a copy is needed and the two ranges overlap, and
    /// [`Error::OutOfBounds`] if either is null or wraps. Also [those of any
    /// command](Enqueue#errors).
    ///
    /// # Safety
    /// As for [`Enqueue::transfer`].
    pub unsafe fn map_raw(
        &self,
        host: u64,
        address: u64,
        len: u64,
        discard: bool,
    ) -> Result<Event> {
        if host == address || discard {
            return self.marker();
        }
        // SAFETY: the caller keeps both sides.
        unsafe { self.transfer(&Transfer::linear(host, address, len)?, Direction::DeviceToHost) }
    }

    /// Ends a mapping. If it was `written`, later commands see what the host put there.
    ///
    /// # Errors
    /// As for [`Enqueue::map_raw`].
    ///
    /// # Safety
    /// As for [`Enqueue::transfer`].
    pub unsafe fn unmap_raw(
        &self,
        host: u64,
        address: u64,
        len: u64,
        written: bool,
    ) -> Result<Event> {
        if host == address || !written {
            return self.marker();
        }
        // SAFETY: the caller keeps both sides.
        unsafe { self.transfer(&Transfer::linear(address, host, len)?, Direction::HostToDevice) }
    }

    /// Copies `items` to the start of `buffer`. They are [staged](Enqueue::write_raw), so the
    /// borrow ends here.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if the buffer is shorter than `items`.
    /// Otherwise as for [`Enqueue::write_raw`].
    pub fn write<T: Plain>(&self, buffer: &Buffer<T>, items: &[T]) -> Result<Event> {
        let buffer = buffer.slice(0..items.len())?;
        // SAFETY: the destination is the buffer.
        unsafe { self.using(&[buffer.used(true)]).write_raw(buffer.address(), items.as_bytes()) }
    }

    /// Fills `items` from the start of `buffer`, and waits for that. To read without waiting, copy
    /// to another buffer and [map](Buffer::map) it later.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if the buffer is shorter than `items`,
    /// [`Error::WouldDeadlock`] from the stream's own kernels and
    /// callbacks, or the failure of the copy. Also [those of any command](Enqueue#errors).
    pub fn read<T: Plain>(&self, buffer: &Buffer<T>, items: &mut [T]) -> Result<()> {
        let buffer = buffer.slice(0..items.len())?;
        let to = items.as_mut_ptr().expose_provenance() as u64;
        let copy = Transfer::linear(to, buffer.address(), buffer.bytes())?;
        // Once the copy is accepted this call cannot give up, so whatever it might have to give up
        // on is awaited first: work that waits for the caller, or a parent that waits for the copy.
        if context::is_in_callback() || self.slot.parents.load(Relaxed) > 0 {
            let listed = self.after.iter().filter_map(|after| match after {
                After::Event(event) => Some(event.find(&self.slot.streams).ok()?.core()),
                _ => None,
            });
            let mut earlier =
                listed.chain(buffer.block.last_uses(false)).chain(self.slot.core().last());
            earlier.try_for_each(|event| event.wait_for_end(Wait::FOREVER))?;
            self.slot.check_not_calling()?;
        }
        // SAFETY: `items` stays borrowed until the command has ended, and nothing here unwinds.
        let event = unsafe {
            self.using(&[buffer.used(false)]).observed().transfer(&copy, Direction::DeviceToHost)
        }?;
        let event = self.slot.core().event(event.sequence);
        let mut outcome = event.wait_for_end(Wait::FOREVER);
        while outcome.is_err() {
            outcome = context::without_help(|| event.wait_for_end(Wait::FOREVER));
        }
        event.wait(Wait::NONE)
    }

    /// Copies all of `from` to the start of `to`.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if `to` is shorter than `from`, and
    /// [`Error::Overlap`] if they share items. Also [those of any
    /// command](Enqueue#errors).
    pub fn copy<T: Plain>(&self, to: &Buffer<T>, from: &Buffer<T>) -> Result<Event> {
        self.copy_box((to, [0; 2]), (from, [0; 2]), [from.len(), 1, 1])
    }

    /// Copies a box of `size`: items in a row, rows in a slice, and slices. Each side is a buffer
    /// that starts at the box's first item, and the items from row to row and from slice to slice,
    /// with 0 for tight packing.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if the box leaves a buffer,
    /// [`Error::InvalidArgument`] if a pitch is too small for it,
    /// and [`Error::Overlap`] if the two boxes share items. Also [those of
    /// any command](Enqueue#errors).
    pub fn copy_box<T: Plain>(
        &self,
        to: (&Buffer<T>, [usize; 2]),
        from: (&Buffer<T>, [usize; 2]),
        size: [usize; 3],
    ) -> Result<Event> {
        let (copy, uses) = (box_copy(to, from, size)?, [to.0.used(true), from.0.used(false)]);
        // SAFETY: both sides are inside their buffers.
        unsafe { self.using(&uses).transfer(&copy, Direction::DeviceToDevice) }
    }

    /// Repeats `pattern`, of up to 128 bytes, a whole number of times over `buffer`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the pattern is empty or too
    /// long, or does not divide the buffer. Also [those of any command](Enqueue#errors).
    pub fn fill<T: Plain>(&self, buffer: &Buffer<T>, pattern: &[T]) -> Result<Event> {
        let fill = Transfer::fill(buffer.address(), buffer.bytes(), pattern.as_bytes())?;
        // SAFETY: the destination is the buffer.
        unsafe { self.using(&[buffer.used(true)]).transfer(&fill, Direction::DeviceToDevice) }
    }
}
