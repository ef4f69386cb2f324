//! The kernels. Each is called once a workgroup, by every thread of a team.

use crate::gpu;
use crate::link::{HostDoorbell, ring_of};
use aqlite_core::abi::KernelObject;
use aqlite_core::{Bounds, Dispatch, Error, Result, SingleProducer};
use core::ptr::with_exposed_provenance;
use protocol::*;

/// The threads that run one workgroup: a block, or the leader alone.
pub struct Team {
    pub rank: u32,
    pub size: u32,
    pub group_memory: *mut u64,
}

impl Team {
    /// This thread's share of a workgroup's positions along x.
    fn items(&self, bounds: &Bounds) -> impl Iterator<Item = usize> {
        let all = bounds.x();
        (all.start + self.rank as usize..all.end).step_by(self.size as usize)
    }

    fn sync(&self) {
        if self.size > 1 {
            gpu::sync_block();
        }
    }
}

pub fn check(kernel: KernelObject) -> Result<()> {
    let known = matches!(kernel, EMPTY | VECTOR_ADD | REDUCE | ECHO | RELAY);
    known.then_some(()).ok_or(Error::InvalidKernel)
}

/// # Safety
/// The dispatch's arguments are those that its kernel takes, and cover its grid.
#[inline(always)]
pub unsafe fn run(dispatch: &Dispatch, bounds: &Bounds, team: &Team) -> Result<()> {
    let arguments: *const u8 = with_exposed_provenance(dispatch.packet().kernarg_address as usize);
    // SAFETY: the caller's promise.
    unsafe {
        match dispatch.packet().kernel_object {
            VECTOR_ADD => vector_add(*arguments.cast(), bounds, team),
            REDUCE => reduce(*arguments.cast(), bounds, team),
            ECHO => echo(&*arguments.cast(), dispatch, bounds, team),
            RELAY if team.rank == 0 => relay(*arguments.cast()),
            other => return check(other),
        }
    }
    Ok(())
}

unsafe fn vector_add(vectors: VectorAdd, bounds: &Bounds, team: &Team) {
    for x in team.items(bounds) {
        // SAFETY: the vectors cover the grid, and `x` is this thread's alone.
        unsafe { *vectors.sum.add(x) = (*vectors.left.add(x)).wrapping_add(*vectors.right.add(x)) };
    }
}

unsafe fn reduce(vectors: Reduce, bounds: &Bounds, team: &Team) {
    // SAFETY: the vectors cover the grid. In each round, one half of the threads' places in group
    // memory is written and the other read.
    unsafe {
        let own = team.group_memory.add(team.rank as usize);
        let values = team.items(bounds).map(|x| *vectors.values.add(x));
        *own = values.fold(0, u64::wrapping_add);
        let mut half = team.size / 2;
        while half > 0 {
            team.sync();
            if team.rank < half {
                *own = (*own).wrapping_add(*own.add(half as usize));
            }
            half /= 2;
        }
        if team.rank == 0 {
            *vectors.totals.add(bounds.id[0] as usize) = *own;
        }
    }
}

#[inline(always)]
unsafe fn echo(payload: &Payload, dispatch: &Dispatch, bounds: &Bounds, team: &Team) {
    let packet = dispatch.packet();
    if bounds.x().end == packet.grid_size[0] as usize && team.rank == team.size - 1 {
        // SAFETY: the submitter's promise.
        unsafe {
            let answer = digest(*payload.running, &payload.words, dispatch.id(), packet.reserved2);
            (*payload.running, *payload.answer) = (answer, answer);
        }
    }
}

/// It stops early at a full ring: the host sees that from the doorbell.
#[inline(never)]
unsafe fn relay(relay: Relay) {
    // SAFETY: the submitter promises a queue with no other producer, and sound packets.
    unsafe {
        let queue = &*relay.queue;
        let Ok(ring) = ring_of(queue) else { return };
        let mut producer = SingleProducer::new(ring, HostDoorbell::of(queue));
        for packet in core::slice::from_raw_parts(relay.packets, relay.count) {
            if producer.try_submit(&[*packet]).is_err() {
                return;
            }
        }
    }
}
