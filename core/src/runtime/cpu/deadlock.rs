//! Finds a kernel's wait that can never end.
//!
//! A packet is *stuck* while the head of its ring has the barrier bit and the queue's earlier kernels
//! run. A kernel that waits for a stuck packet says so on each queue that it holds up. If those notes
//! lead from the packet back to a queue that the kernel holds up, the wait is a deadlock.

use super::Running;
use crate::abi::PacketType;
use crate::atomic::Ordering::Relaxed;
use crate::{Awaited, Queue};

/// The most queues in a cycle that is found.
const LONGEST_CYCLE: usize = 64;

/// A packet: its queue's index plus one in the upper half, and the low half of its id. 0 is none.
#[derive(Clone, Copy)]
struct Note(u64);

/// The id of a ring's head, if that has the barrier bit.
fn ordered_head(queue: &Queue<'_>) -> Option<u64> {
    let (ring, head) = (queue.ring(), queue.ring().read_index());
    ring.pending(head).is_some_and(|packet| packet.header().barrier()).then_some(head)
}

/// The id of the packet from `head` on that a wait is for.
fn find(queue: &Queue<'_>, head: u64, awaited: Awaited) -> Option<u64> {
    let Awaited::Completion(signal) = awaited else {
        return (awaited == Awaited::Room(queue.doorbell().handle())).then_some(head);
    };
    let packets = (head..).map_while(|id| Some((id, queue.ring().pending(id)?)));
    // A marker has something else in the signal's place.
    let mut packets =
        packets.filter(|(_, it)| it.header().packet_type() != Some(PacketType::Vendor));
    packets.find(|(_, packet)| packet.completion_signal() == signal).map(|(id, _)| id)
}

impl Running<'_> {
    /// Whether what is awaited cannot happen before the calling thread's kernels have returned.
    pub(super) fn is_deadlocked(&self, awaited: Awaited) -> bool {
        if Self::any(|running| awaited == Awaited::Completion(running.packet.completion_signal)) {
            return true;
        }
        let scheduler = &self.runner.cpu.scheduler;
        let stuck = scheduler.active_queues().find_map(|index| {
            scheduler.queue(index).filter(|queue| queue.running() > 0)?;
            let id =
                scheduler.inspect(index, &|queue| find(queue, ordered_head(queue)?, awaited))?;
            Some(Note(u64::from(index + 1) << 32 | u64::from(id as u32)))
        });
        stuck.is_some_and(|packet| {
            self.note_on_held_queues(packet.0);
            // The notes are read one by one, so a cycle counts only if it is still there afterwards.
            self.leads_back(packet) && self.leads_back(packet)
        })
    }

    /// Whether what is awaited is still in a ring, and so needs a thread to launch it.
    pub(super) fn awaits_launch(&self, awaited: Awaited) -> bool {
        let scheduler = &self.runner.cpu.scheduler;
        let find = |queue: &Queue<'_>| find(queue, queue.ring().read_index(), awaited);
        scheduler.active_queues().any(|index| scheduler.inspect(index, &find).is_some())
    }

    /// Says which packet the calling thread waits for, or with 0 that it no longer does.
    pub(super) fn note_on_held_queues(&self, note: u64) {
        Self::any(|running| {
            if running.is_on(self.runner.cpu) && running.place.awaited().load(Relaxed) != note {
                running.place.awaited().store(note, Relaxed);
            }
            false
        });
    }

    fn leads_back(&self, mut packet: Note) -> bool {
        let (cpu, scheduler) = (self.runner.cpu, &self.runner.cpu.scheduler);
        for _ in 0..LONGEST_CYCLE {
            let index = ((packet.0 >> 32) as u32).wrapping_sub(1);
            let is_pending = |&head: &u64| (packet.0 as u32).wrapping_sub(head as u32) as i32 >= 0;
            let head = scheduler.inspect(index, &|queue| ordered_head(queue).filter(is_pending));
            let Some(place) = head.and(scheduler.queue(index)).filter(|it| it.running() > 0) else {
                return false;
            };
            if Self::any(|running| running.is_on(cpu) && running.job.index == index) {
                return true;
            }
            packet = Note(place.awaited().load(Relaxed));
        }
        false
    }
}
