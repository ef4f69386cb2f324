//! What `aqlite trace` and `aqlite profile` need from a GPU's queue.
//!
//! A GPU gives a packet's times only in its completion signal. So a traced queue gets an intercept
//! queue in front, which gives each packet a signal of the tracer's, and completes the program's
//! own signal from a barrier behind it. The host is never in the program's way.

use super::gpu::Gpu;
use crate::abi::{Barrier, Packet, SignalHandle};
use crate::runtime::sampling::{Method, SamplingOptions, Unit};
use crate::runtime::signal::SignalRef;
use crate::runtime::trace::{Mode, Recorder};
use crate::runtime::{Condition, Order, Queue, os};
use crate::{Result, Signal, Signals, Writer};
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

/// A traced packet. It reports its end when it is dropped: by its handler, or at shut-down.
struct TracedPacket {
    queue: u64,
    id: u64,
    submitted: u64,
    done: SignalRef,
    /// The program's signal, if that is where the times are.
    timed: SignalHandle,
    /// Last, since it keeps the signals.
    gpu: Gpu,
}

impl Drop for TracedPacket {
    fn drop(&mut self) {
        let times = |signal: &Signal| self.gpu.host_time(signal.timestamps()?).ok();
        let own = times(&self.done);
        // The program may have used its signal again by now, or not yet have had it completed.
        let latest = own.as_ref().map_or(u64::MAX, |own| own.end);
        let programs = self.gpu.gpus().signals.find(self.timed).and_then(times);
        let programs = programs.filter(|times| (self.submitted..=latest).contains(&times.end));
        let times = programs.or(own.filter(|_| self.done.load(Order::Acquire) == 0));
        let (now, failure) = (os::now(), self.done.failure().filter(|_| times.is_none()));
        if let Some(recorder) = self.gpu.gpus().queues.probe.tracer()
            && (times.is_some() || failure.is_some())
        {
            recorder.end_timed(self.queue, self.id, failure, times.unwrap_or(now..now));
        }
    }
}

/// The interceptor of one queue.
struct Tracer {
    gpu: Gpu,
    /// The slots of the intercept queue that the program has, and of the GPU's queue behind it.
    slots: [u32; 2],
}

impl Tracer {
    fn forward(&self, packet: &Packet, writer: &mut Writer<'_, '_>) -> Result<()> {
        let probe = &self.gpu.gpus().queues.probe;
        let is_programs = !packet.is_marker() && !probe.is_retry_barrier(packet);
        let ([Some(program), Some(hardware)], Some(recorder), true) = (
            self.slots.map(|index| self.gpu.gpus().queues.get(index)),
            probe.tracer(),
            is_programs,
        ) else {
            return writer.write(&[*packet]);
        };
        let signal = packet.completion_signal();
        // A program that reads its packets' times gets them as before.
        let is_timed = !signal.is_none() && program.queue().is_profiling();
        let timed = if is_timed { signal } else { SignalHandle::NONE };
        let Ok(own) = self.follow(recorder, packet, (program.queue().id(), writer.index()), timed)
        else {
            recorder.count_dropped();
            return writer.write(&[*packet]);
        };
        hardware.queue().set_profiling(true);
        let [first, second] = if is_timed { [signal, own] } else { [own, signal] };
        let mut packets: [Packet; 2] =
            [*packet, Barrier::and([]).ordered().completion(second).into()];
        packets[0].set_completion_signal(first);
        writer.write(&packets[..1 + usize::from(!second.is_none())])
    }

    /// Returns the signal whose completion will end the packet's span.
    fn follow(
        &self,
        recorder: &Recorder,
        packet: &Packet,
        (queue, id): (u64, u64),
        timed: SignalHandle,
    ) -> Result<SignalHandle> {
        let (done, submitted) = (self.gpu.gpus().signals.create_internal(1)?, os::now());
        let gpu = self.gpu.clone();
        let traced = TracedPacket { queue, id, submitted, done: done.clone(), timed, gpu };
        recorder.begin(queue, id, packet, submitted, true);
        let handle = done.handle();
        self.gpu.service.copies.completions.add(done, Condition::Equal, 0, move |_| {
            let _reported_on_drop = &traced;
            false
        })?;
        Ok(handle)
    }
}

impl Gpu {
    /// Prepares a new queue for the command that watches the program, if one does.
    pub(super) fn watched(&self, queue: Queue) -> Result<Queue> {
        let Some(recorder) = &self.gpus().queues.probe.recorder else { return Ok(queue) };
        let Mode::Profile(interval) = recorder.mode else { return self.traced(queue) };
        if !self.device.is_profiled.swap(true, Relaxed) && self.profile(interval).is_err() {
            recorder.count_unsampled();
        }
        Ok(queue)
    }

    fn traced(&self, queue: Queue) -> Result<Queue> {
        let queue = self.gpus().queues.intercept(queue)?;
        let slots = [queue.entry.index, queue.entry.innermost().index];
        let tracer = Tracer { gpu: self.clone(), slots };
        // A refused write has faulted the queue.
        let forward = move |packets: &[Packet], writer: &mut Writer<'_, '_>| {
            _ = packets.iter().try_for_each(|packet| tracer.forward(packet, writer))
        };
        // SAFETY: it passes each packet on in order, and the program's signal completes after its packet.
        unsafe { queue.attach(forward) }.map(|_| queue)
    }

    /// Starts a session that lasts as long as the runtime.
    fn profile(&self, interval: u32) -> Result<u64> {
        let mut options =
            SamplingOptions::new(Method::HostTrap, Unit::Microseconds, interval.into());
        (options.latency, options.capacity) = (Duration::from_millis(2), 1 << 16);
        let probe = self.gpus().queues.probe.share();
        let sampler = self.sampler(&options, move |samples| {
            if let Some(recorder) = &probe.recorder {
                recorder.send_gpu_samples(samples.lost(), samples.map(|it| it.pc));
            }
        })?;
        sampler.start().map(|()| sampler.into_raw())
    }
}
