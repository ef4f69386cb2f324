//! Markers, packets, and the commands that the stream's thread runs.

use super::argument::Uses;
use super::{Argument, Buffer, Counters, Enqueue, Event, Plain};
use crate::Result;
use crate::abi::Packet;
use crate::stream::{Command, Step};
use core::ptr::{NonNull, with_exposed_provenance_mut};

impl Enqueue<'_> {
    /// Does nothing, and completes when all before it has.
    ///
    /// # Errors
    /// [Those of any command](Enqueue#errors).
    pub fn marker(&self) -> Result<Event> {
        // SAFETY: a marker names nothing.
        unsafe { self.observed().submit(Command::new(&[Step::Marker])) }
    }

    /// Passes a packet through in order, such as a GPU's performance-counter packet. It has no
    /// completion signal of its own.
    ///
    /// # Errors
    /// [`InvalidPacket`](crate::Error::InvalidPacket) for an empty slot or a marker, and
    /// [`InvalidSignal`](crate::Error::InvalidSignal) if the packet has a completion signal. Also
    /// [those of any command](Enqueue#errors).
    ///
    /// # Safety
    /// As for [`Queue::submit`](crate::runtime::Queue::submit), until the command has ended.
    pub unsafe fn packet(&self, packet: Packet) -> Result<Event> {
        // SAFETY: the caller vouches for the packet.
        unsafe { self.submit(Command::new(&[Step::Packet(packet)])) }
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
        let owned = arguments.clone();
        self.using(&uses.all).on_host_once(move |_| {
            // SAFETY: the command that declared the buffers is running, and this is their only view.
            let call = || function(unsafe { owned.view(0) });
            #[cfg(feature = "probe")]
            let call = || super::probe::traced(core::any::type_name::<F>(), call);
            call()
        })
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

    /// Migrates or prefetches a range to the stream's agent, or to the host. On the CPU agent its
    /// pages become resident; the command fails if some are not mapped.
    ///
    /// # Errors
    /// [Those of any command](Enqueue#errors).
    pub fn migrate_raw(&self, address: u64, len: u64, to_host: bool) -> Result<Event> {
        self.on_host(move |slot| slot.open().agent().migrate(address, len, to_host))
    }

    /// As [`Enqueue::migrate_raw`], for a buffer.
    ///
    /// # Errors
    /// [Those of any command](Enqueue#errors).
    pub fn migrate<T: Plain>(&self, buffer: &Buffer<T>, to_host: bool) -> Result<Event> {
        self.using(&[buffer.used(false)]).migrate_raw(buffer.address(), buffer.bytes(), to_host)
    }

    /// Sets this stream's [`Counters`] to zero, and starts them. On a GPU they count the dispatches
    /// that the stream sends; for the hardware's counters, pass its own [packets](Enqueue::packet).
    ///
    /// # Errors
    /// [Those of any command](Enqueue#errors).
    pub fn begin_counters(&self) -> Result<Event> {
        self.switch_counters(true, drop)
    }

    /// Stops the counters, and stores them in the first item of `result`.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds) if `result` is empty. Also [those of any
    /// command](Enqueue#errors).
    pub fn end_counters(&self, result: &Buffer<Counters>) -> Result<Event> {
        let result = result.slice(0..1)?;
        // SAFETY: the result is the buffer.
        unsafe { self.using(&[result.used(true)]).end_counters_raw(result.items.cast()) }
    }

    /// Stops the [counters](Enqueue::begin_counters), and stores them.
    ///
    /// # Errors
    /// [Those of any command](Enqueue#errors).
    ///
    /// # Safety
    /// `result` stays valid and unused until the command has ended.
    pub unsafe fn end_counters_raw(&self, result: NonNull<Counters>) -> Result<Event> {
        let result = result.as_ptr().expose_provenance();
        // SAFETY: the result is valid and unused while the command runs.
        self.switch_counters(false, move |counted| unsafe {
            with_exposed_provenance_mut::<Counters>(result).write(counted);
        })
    }

    fn switch_counters(
        &self,
        on: bool,
        report: impl Fn(Counters) + Send + 'static,
    ) -> Result<Event> {
        self.on_host(move |slot| {
            let meter = slot.streams.cpu.meter(slot.open().queue.entry.innermost().index);
            report(match meter.filter(|_| slot.open().is_native) {
                Some(meter) => meter.switch(on),
                None => {
                    let [dispatches, workgroups] = slot.core().switch_counters(on);
                    Counters { dispatches, workgroups, cpu_nanoseconds: 0 }
                }
            });
            Ok(())
        })
    }
}
