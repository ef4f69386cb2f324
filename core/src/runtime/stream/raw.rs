//! The commands that take addresses. Each has a core that the safe form shares, which is told
//! what buffers the addresses belong to.

use super::buffer::Use;
use super::enqueue::Command;
use super::{Activity, Counters, Direction, Enqueue, Event, Transfer};
use crate::abi::Packet;
use crate::stream::Step;
use crate::{Error, Result, Wait};

impl Enqueue<'_> {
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
        let system = self.system_scope();
        let this = if direction == Direction::DeviceToDevice { self } else { &system };
        // SAFETY: the caller keeps both sides.
        let event = unsafe { this.submit(Command::transfer(transfer), &[]) }?;
        Ok(match transfer.pattern() {
            None => self.report_copy(direction, transfer.bytes(), event),
            Some(_) => event,
        })
    }

    /// # Safety
    /// As for [`Enqueue::write_raw`], given that `uses` are its own.
    pub(super) unsafe fn write_using(
        &self,
        address: u64,
        bytes: &[u8],
        uses: &[Use<'_>],
    ) -> Result<Event> {
        const START: usize = size_of::<Transfer>().next_multiple_of(64);
        let piece = self.slot.open().kernarg_bytes / 4;
        match bytes.len() > piece {
            true if self.wait == Wait::NONE => return Err(Error::ArgumentsTooLarge),
            true => self.slot.check_not_calling()?,
            false => {}
        }
        Transfer::linear(address, bytes.as_ptr().addr() as u64, bytes.len() as u64)?;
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
            let event = unsafe { if done == 0 { self } else { &continued }.submit(command, uses) }?;
            done += len;
            if done == bytes.len() {
                return Ok(self.report_copy(Direction::HostToDevice, done as u64, event));
            }
        }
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
        // SAFETY: the caller keeps the destination, so no buffer has to be.
        unsafe { self.write_using(address, bytes, &[]) }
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
    /// [`Error::Overlap`] if a copy is needed and the two ranges overlap, and
    /// [`Error::OutOfBounds`] if either is null or wraps. Also [those of any
    /// command](Enqueue#errors).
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

    /// Migrates or prefetches a range to the stream's agent, or to the host. On the CPU agent its
    /// pages become resident; the command fails if some are not mapped.
    ///
    /// # Errors
    /// [Those of any command](Enqueue#errors).
    pub fn migrate_raw(&self, address: u64, len: u64, to_host: bool) -> Result<Event> {
        self.migrate_using(address, len, to_host, &[])
    }

    pub(super) fn migrate_using(
        &self,
        address: u64,
        len: u64,
        to_host: bool,
        uses: &[Use<'_>],
    ) -> Result<Event> {
        let slot = self.slot;
        // SAFETY: migration changes no contents.
        unsafe { self.on_host(uses, move || slot.open().agent().migrate(address, len, to_host)) }
    }

    /// # Safety
    /// `result` is null, or valid and unused until the command has ended.
    pub(super) unsafe fn switch_counters(
        &self,
        result: *mut Counters,
        uses: &[Use<'_>],
    ) -> Result<Event> {
        let (slot, open) = (self.slot, self.slot.open());
        let meter = slot.streams.cpu.meter(open.queue.entry.innermost().index);
        let meter = meter.filter(|_| open.is_native);
        // SAFETY: the result is valid while the command runs.
        unsafe {
            self.on_host(uses, move || {
                let counted = meter.map(|meter| meter.switch(result.is_null()));
                let counted = counted.unwrap_or_else(|| {
                    let [dispatches, workgroups] = slot.core().switch_counters(result.is_null());
                    Counters { dispatches, workgroups, cpu_nanoseconds: 0 }
                });
                if !result.is_null() {
                    result.write(counted);
                }
                Ok(())
            })
        }
    }

    /// Stops the [counters](Enqueue::begin_counters), and stores them.
    ///
    /// # Errors
    /// [Those of any command](Enqueue#errors).
    ///
    /// # Safety
    /// `result` stays valid and unused until the command has ended.
    pub unsafe fn end_counters_raw(&self, result: core::ptr::NonNull<Counters>) -> Result<Event> {
        // SAFETY: the caller keeps the result, so no buffer has to be.
        unsafe { self.switch_counters(result.as_ptr(), &[]) }
    }

    /// Passes a packet through in order, such as a GPU's performance-counter packet. It has no
    /// completion signal of its own.
    ///
    /// # Errors
    /// [`Error::InvalidPacket`] for an empty slot or a marker, and [`Error::InvalidSignal`] if the
    /// packet has a completion signal. Also [those of any command](Enqueue#errors).
    ///
    /// # Safety
    /// As for [`Queue::submit`](crate::runtime::Queue::submit), until the command has ended.
    pub unsafe fn packet(&self, packet: Packet) -> Result<Event> {
        // SAFETY: the caller vouches for the packet.
        unsafe { self.submit(Command::new(&[Step::Packet(packet)]), &[]) }
    }
}
