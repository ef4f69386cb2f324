//! What `aqlite trace` and `aqlite profile` need from a GPU's queue.
//!
//! A GPU gives a packet's times only in its completion signal. So a traced queue gets an intercept
//! queue in front, which gives each packet a signal of the tracer's, and completes the program's
//! own signal from a barrier behind it. The host is never in the program's way.

use super::device::Device;
use super::gpu::Gpu;
use crate::abi::{Barrier, Packet, SignalHandle};
use crate::runtime::os;
use crate::runtime::sampling::{Method, Sampler, SamplingOptions};
use crate::runtime::state::{State, StateRef};
use crate::runtime::trace::{Mode, Recorder};
use crate::runtime::{Condition, Order, Queue, Runtime};
use crate::{Error, Result, Signal, Signals, Writer};
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

/// A traced packet. It reports its end when it is dropped: by its handler, or at shut-down.
struct TracedPacket {
    state: &'static State,
    device: &'static Device,
    queue: u64,
    id: u64,
    submitted: u64,
    /// The handler keeps it.
    done: &'static Signal,
    /// The program's signal, if that is where the times are.
    timed: SignalHandle,
}

impl Drop for TracedPacket {
    fn drop(&mut self) {
        let times = |signal: &Signal| self.device.host_time(signal.timestamps()?).ok();
        let own = times(self.done);
        // The program may have used its signal again by now, or not yet have had it completed.
        let latest = own.as_ref().map_or(u64::MAX, |own| own.end);
        let programs = self.state.signals.find(self.timed).and_then(times);
        let programs = programs.filter(|times| (self.submitted..=latest).contains(&times.end));
        let (now, failure) = (os::now(), self.done.failure());
        let times = programs.or(own.filter(|_| self.done.load(Order::Acquire) == 0));
        if let Some(recorder) =
            self.state.probe.tracer().filter(|_| times.is_some() || failure.is_some())
        {
            recorder.end_timed(
                self.queue,
                self.id,
                failure.filter(|_| times.is_none()),
                times.unwrap_or(now..now),
            );
        }
    }
}

/// The interceptor of one queue.
struct Tracer {
    state: &'static State,
    device: &'static Device,
    recorder: &'static Recorder,
    program: &'static crate::Queue<'static>,
    hardware: &'static crate::Queue<'static>,
}

impl Tracer {
    fn forward(&self, packet: &Packet, writer: &mut Writer<'_, '_>) -> Result<()> {
        let signal = packet.completion_signal();
        let is_retry = self.state.probe.is_retry_barrier(packet);
        // A program that reads its packets' times gets them as before.
        let untouched = !signal.is_none() && self.program.is_profiling();
        let timed = if untouched { signal } else { SignalHandle::NONE };
        let followed =
            (!packet.is_marker() && !is_retry).then(|| self.follow(packet, writer.index(), timed));
        let Some(own) =
            followed.and_then(|own| own.inspect_err(|_| self.recorder.count_dropped()).ok())
        else {
            return writer.write(&[*packet]);
        };
        self.hardware.set_profiling(true);
        let [first, second] = if untouched { [signal, own] } else { [own, signal] };
        let mut packets: [Packet; 2] =
            [*packet, Barrier::and([]).ordered().completion(second).into()];
        packets[0].set_completion_signal(first);
        writer.write(&packets[..1 + usize::from(!second.is_none())])
    }

    /// Returns the signal whose completion will end the packet's span.
    fn follow(&self, packet: &Packet, id: u64, timed: SignalHandle) -> Result<SignalHandle, Error> {
        let Self { state, device, .. } = *self;
        let (pin, queue, submitted) =
            (state.signals.create_internal(1)?, self.program.id(), os::now());
        let done = pin.get();
        let traced = TracedPacket { state, device, queue, id, submitted, done, timed };
        self.recorder.begin(queue, id, packet, submitted, true);
        state.completions.add(pin, Condition::Equal, 0, move |_| {
            let _reported_on_drop = &traced;
            false
        })?;
        Ok(done.handle())
    }
}

impl Gpu {
    /// Prepares a new queue for the command that watches the program, if one does.
    pub(super) fn watched(&self, queue: Queue) -> Result<Queue> {
        let Some(recorder) = &self.state.get().probe.recorder else {
            return Ok(queue);
        };
        match recorder.mode {
            Mode::Trace { .. } => self.traced(queue, recorder),
            Mode::Profile(interval) => {
                if !self.device.is_profiled.swap(true, Relaxed)
                    && self.profile(recorder, interval).is_err()
                {
                    recorder.count_unsampled();
                }
                Ok(queue)
            }
        }
    }

    fn traced(&self, queue: Queue, recorder: &'static Recorder) -> Result<Queue> {
        let state = self.state.get();
        // SAFETY: it borrows this GPU's reference to the runtime, and is never dropped.
        let borrowed = unsafe { StateRef::adopt(state) };
        let runtime = ManuallyDrop::new(Runtime { state: borrowed });
        let queue = runtime.intercept(queue)?;
        // SAFETY: both queues and the GPU outlive the interceptor. It passes each packet on in order, and the
        // program's signal still completes after its packet.
        unsafe {
            let [program, hardware] = [&*queue.entry, queue.entry.innermost()]
                .map(|entry| &*core::ptr::from_ref(&entry.queue));
            let device = &*core::ptr::from_ref::<Device>(&self.device);
            let tracer = Tracer { state, device, recorder, program, hardware };
            // A refused write has faulted the queue.
            queue.attach(move |packets, writer| {
                _ = packets.iter().try_for_each(|packet| tracer.forward(packet, writer))
            })?;
        }
        Ok(queue)
    }

    /// Starts a session that lasts as long as the runtime.
    fn profile(&self, recorder: &'static Recorder, interval: u32) -> Result<u64> {
        let mut options = SamplingOptions::new(
            Method::HostTrap,
            crate::runtime::sampling::Unit::Microseconds,
            interval.into(),
        );
        (options.latency, options.capacity) = (Duration::from_millis(2), 1 << 16);
        let sampler: Sampler = self.sampler(&options, move |samples| {
            recorder.send_gpu_samples(samples.lost(), samples.map(|it| it.pc))
        })?;
        sampler.start().map(|()| sampler.into_raw())
    }
}
