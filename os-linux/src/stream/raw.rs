//! The commands that take addresses. Each has a core that the safe form shares, which is told
//! what buffers the addresses belong to.

use super::agent::Agent;
use super::buffer::Use;
use super::closure::moving;
use super::enqueue::Draft;
use super::file::File;
use super::{Activity, Counters, Direction, Enqueue, Event, Transfer};
use crate::sys::memory::PAGE;
use aqlite_core::abi::Packet;
use aqlite_core::stream::Step;
use aqlite_core::{Error, Result, Wait};
use core::ffi::c_int;

/// # Safety
/// The block is an `F`.
unsafe fn call<F: FnMut() -> Result<()>>(block: *mut u8, so_far: Result<()>) -> Result<()> {
    // SAFETY: the caller's promise; a host step runs on one thread at a time.
    so_far.and_then(|()| unsafe { (*block.cast::<F>())() })
}

impl Enqueue<'_> {
    pub(super) fn agent(&self) -> &'static dyn Agent {
        self.slot.tenancy().agent
    }

    /// Has the stream's thread call `function`, and again later after [`Error::WouldBlock`].
    ///
    /// # Safety
    /// It is sound to call there until the command has ended, given that `uses` are its own.
    pub(super) unsafe fn on_host<F: FnMut() -> Result<()>>(
        &self,
        uses: &[Use<'_>],
        function: F,
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        moving(function, |draft| unsafe {
            self.submit(&Draft {
                steps: &[Step::Host(call::<F>)],
                uses,
                keeps_buffers: true,
                ..draft
            })
        })
    }

    /// # Safety
    /// As for [`Enqueue::transfer`], given that `uses` are its own.
    pub(super) unsafe fn transfer_using(
        &self,
        transfer: &Transfer,
        uses: &[Use<'_>],
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        moving(*transfer, |draft| unsafe {
            self.submit(&Draft { steps: &[Step::Transfer], uses, keeps_buffers: true, ..draft })
        })
    }

    /// If the process is out of descriptors, the stream's own commands may be what holds them.
    fn own_file(&self, descriptor: c_int) -> Result<File> {
        match File::duplicate(descriptor) {
            Err(Error::WouldBlock) => {
                self.would_block(self.slot.core.finish(self.wait))?;
                File::duplicate(descriptor).map_err(|_| Error::File)
            }
            outcome => outcome,
        }
    }

    /// Tells tools of a copy.
    pub(super) fn copied(&self, direction: Direction, bytes: u64, event: Event) -> Event {
        let (state, id) = (self.slot.state, self.slot.tenancy().id);
        let copy = Activity::Copy { direction, bytes, event };
        state.streams.report(state, id, copy);
        event
    }

    /// Makes a copy or a fill: linear or pitched, of device, peer, shared or host memory.
    /// `direction` is what tools are told of a copy.
    ///
    /// # Safety
    /// Until the command has ended, both sides stay valid, the source unchanged, and the
    /// destination unused.
    pub unsafe fn transfer(&self, transfer: &Transfer, direction: Direction) -> Result<Event> {
        let system = self.system_scope();
        let this = if direction == Direction::DeviceToDevice { self } else { &system };
        // SAFETY: the caller's promise.
        let event = unsafe { this.transfer_using(transfer, &[]) }?;
        Ok(match transfer.pattern() {
            None => self.copied(direction, transfer.bytes(), event),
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
        let piece = self.slot.tenancy().kernarg_bytes / 4;
        if bytes.len() > piece && self.wait == Wait::NONE {
            return Err(Error::ArgumentsTooLarge);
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
            let draft = Draft {
                size: START + len,
                alignment: 64,
                write: &write,
                uses,
                keeps_buffers: true,
                ..Draft::new(&[Step::Transfer])
            };
            // SAFETY: the caller's promise.
            let event = unsafe { if done == 0 { self } else { &continued }.submit(&draft) }?;
            done += len;
            if done == bytes.len() {
                return Ok(self.copied(Direction::HostToDevice, done as u64, event));
            }
        }
    }

    /// Copies `bytes` to `address`. They are staged before this returns, in pieces of a quarter of
    /// the kernarg ring; the form that does not wait takes one piece at most.
    ///
    /// # Safety
    /// The destination stays valid and unused until the command has ended.
    pub unsafe fn write_raw(&self, address: u64, bytes: &[u8]) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { self.write_using(address, bytes, &[]) }
    }

    /// Makes `len` bytes at `address` readable at `host`, which may be the same place. With
    /// `discard`, the caller will overwrite them, so they are not copied.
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
        // SAFETY: the caller's promise.
        unsafe { self.transfer(&Transfer::linear(host, address, len)?, Direction::DeviceToHost) }
    }

    /// Ends a mapping. If it was `written`, later commands see what the host put there.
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
        // SAFETY: the caller's promise.
        unsafe { self.transfer(&Transfer::linear(address, host, len)?, Direction::HostToDevice) }
    }

    /// Migrates or prefetches a range to the stream's agent, or to the host. On the CPU agent its
    /// pages become resident; the command fails if some are not mapped.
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
        let agent = self.agent();
        // SAFETY: migration changes no contents.
        unsafe { self.on_host(uses, move || agent.migrate(address, len, to_host)) }
    }

    /// # Safety
    /// As for [`Enqueue::acquire`].
    unsafe fn map_external(
        &self,
        address: u64,
        len: u64,
        file: Option<(File, u64)>,
    ) -> Result<Event> {
        let (agent, offset) = (self.agent(), file.as_ref().map_or(0, |(_, offset)| *offset));
        if address == 0 || len == 0 || !(address | offset).is_multiple_of(PAGE as u64) {
            return Err(Error::InvalidArgument);
        }
        // SAFETY: the caller's promise.
        unsafe {
            self.on_host(&[], move || match &file {
                Some((file, _)) if file.ends_before(offset.saturating_add(len)) => {
                    Err(Error::EndOfFile)
                }
                file => agent.map_external(
                    address,
                    len,
                    file.as_ref().map(|(file, _)| (file.0, offset)),
                ),
            })
        }
    }

    /// Acquires an external object: maps `len` bytes of a file descriptor, shared, over the
    /// memory at `address`. The address and the offset are multiples of the page size.
    ///
    /// # Safety
    /// The pages, with all of the last one, are the caller's to replace. Until they are released, the object does not shrink
    /// and its other users do not race with the stream.
    pub unsafe fn acquire(
        &self,
        descriptor: c_int,
        offset: u64,
        address: u64,
        len: u64,
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { self.map_external(address, len, Some((self.own_file(descriptor)?, offset))) }
    }

    /// Releases an external object, which keeps what was written. The memory reads as zeros again.
    ///
    /// # Safety
    /// As for [`Enqueue::acquire`].
    pub unsafe fn release(&self, address: u64, len: u64) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { self.map_external(address, len, None) }
    }

    /// # Safety
    /// As for [`Enqueue::transfer_file`], given that `uses` are its own.
    pub(super) unsafe fn transfer_file_using(
        &self,
        (descriptor, offset): (c_int, u64),
        (address, len): (u64, u64),
        to_file: bool,
        uses: &[Use<'_>],
    ) -> Result<Event> {
        Transfer::fill(address, len, &[0])?;
        let (agent, file) = (self.agent(), self.own_file(descriptor)?);
        // SAFETY: the caller's promise.
        let event = unsafe {
            self.on_host(uses, move || file.transfer(agent, offset, address, len, to_file))
        }?;
        let direction = if to_file { Direction::DeviceToHost } else { Direction::HostToDevice };
        Ok(self.copied(direction, len, event))
    }

    /// Moves exactly `len` bytes between memory and a file at `offset`. The descriptor may be
    /// closed at once. The command fails with [`Error::File`] or [`Error::EndOfFile`].
    ///
    /// # Safety
    /// As for [`Enqueue::transfer`].
    pub unsafe fn transfer_file(
        &self,
        descriptor: c_int,
        offset: u64,
        address: u64,
        len: u64,
        to_file: bool,
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer_file_using((descriptor, offset), (address, len), to_file, &[]) }
    }

    /// # Safety
    /// `result` is null, or valid and unused until the command has ended.
    pub(super) unsafe fn switch_counters(
        &self,
        result: *mut Counters,
        uses: &[Use<'_>],
    ) -> Result<Event> {
        let (slot, tenancy) = (self.slot, self.slot.tenancy());
        let meter = slot.state.cpu.meter(tenancy.queue.entry.innermost().index);
        let meter = meter.filter(|_| tenancy.native);
        // SAFETY: the caller's promise.
        unsafe {
            self.on_host(uses, move || {
                let counted = meter.map(|meter| meter.switch(result.is_null()));
                let counted = counted.unwrap_or_else(|| {
                    let [dispatches, workgroups] = slot.core.switch_tally(result.is_null());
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
    /// # Safety
    /// `result` stays valid and unused until the command has ended.
    pub unsafe fn end_counters_raw(&self, result: core::ptr::NonNull<Counters>) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { self.switch_counters(result.as_ptr(), &[]) }
    }

    /// Passes a packet through in order, such as a GPU's performance-counter packet. It has no
    /// completion signal of its own.
    ///
    /// # Safety
    /// As for [`Queue::submit`](crate::Queue::submit), until the command has ended.
    pub unsafe fn packet(&self, packet: Packet) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { self.submit(&Draft::new(&[Step::Packet(packet)])) }
    }
}
