//! The blocks that run grids, and the board in GPU memory on which the leader posts them.

use crate::ending;
use crate::gpu::{self, block_memory};
use crate::kernels::{self, Team};
use aqlite_core::{Dispatch, Error};
use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU32;
use protocol::{BLOCK_THREADS, BOARD_BYTES, GROUP_BYTES};

/// The bit of `posted` that sends the crew home. The bits above it count grids.
const DISMISSED: u32 = 1;

#[repr(align(128))]
struct Line<T>(T);

/// One grid at a time: the leader posts it and waits until every block has reported.
pub struct Board {
    posted: Line<AtomicU32>,
    reports: Line<AtomicU32>,
    grid: UnsafeCell<Dispatch>,
}

const _: () = assert!(size_of::<Board>() <= BOARD_BYTES);

impl Board {
    /// Runs a grid on the crew, or traps after `patience_ns`. Takes and returns the count of
    /// reports so far.
    #[inline(always)]
    pub fn run(&self, grid: &Dispatch, reports: u32, patience_ns: u64) -> u32 {
        // SAFETY: every block has reported on the last grid, so none is reading.
        unsafe { self.grid.get().write(*grid) };
        // Pairs with `work`. It also releases whatever the leader's own kernels wrote.
        gpu::add_release(&self.posted.0, 2);
        let reports = reports.wrapping_add(gpu::blocks() - 1);
        let deadline = gpu::nanoseconds() + patience_ns;
        while gpu::load_acquire(&self.reports.0) != reports {
            if gpu::nanoseconds() > deadline {
                // A kernel that does not return can be ended in no gentler way.
                ending::trap(Error::Timeout);
            }
        }
        reports
    }

    pub fn dismiss(&self) {
        gpu::add_release(&self.posted.0, DISMISSED);
    }

    /// A crew block's life.
    pub fn work(&self) {
        let team = Team {
            rank: gpu::thread(),
            size: BLOCK_THREADS,
            group_memory: block_memory!("group_memory", [u8; GROUP_BYTES as usize]).cast(),
        };
        let mut seen: u32 = 0;
        loop {
            // A whole warp polls and reports. If one thread did, the compiler would join the two
            // branches, and the rest of its warp would come round to the barrier without it.
            if team.rank < gpu::WARP {
                while gpu::load_acquire(&self.posted.0) == seen {}
            }
            gpu::sync_block();
            // It cannot change again before this block reports.
            let posted = gpu::load_acquire(&self.posted.0);
            if core::mem::replace(&mut seen, posted) == posted {
                // The barrier opened early. Going on would run the last grid for the next.
                ending::trap(Error::KernelTrap);
            }
            if seen & DISMISSED != 0 {
                return;
            }
            // SAFETY: posted with release, and left alone until this block reports.
            let grid = unsafe { self.grid.get().read() };
            let mut place = u64::from(gpu::block() - 1);
            while let Some(bounds) = grid.workgroups_in(place..place + 1).next() {
                // SAFETY: the submitter vouches for the arguments, and the leader for the kernel.
                _ = unsafe { kernels::run(&grid, &bounds, &team) };
                gpu::sync_block();
                place += u64::from(gpu::blocks() - 1);
            }
            gpu::sync_block();
            if team.rank < gpu::WARP {
                // Pairs with `run`, for the whole block's writes.
                gpu::add_release(&self.reports.0, u32::from(team.rank == 0));
            }
        }
    }
}
