//! The GPU as an agent of the core's processor.

use crate::crew::Board;
use crate::kernels::{self, Team};
use aqlite_core::abi::{AgentDispatch, FenceScope};
use aqlite_core::{Agent, Bounds, Dispatch, Error, Launch, Result};
use protocol::STOP;

/// Runs a lone work-item on the leader's own thread, and any larger grid on the crew.
pub struct Gpu<'a> {
    board: &'a Board,
    reports: u32,
    alone: Team,
    watchdog_ns: u64,
    stopping: bool,
}

impl<'a> Gpu<'a> {
    pub fn new(board: &'a Board, group_memory: *mut u64, watchdog_ns: u64) -> Self {
        let alone = Team { rank: 0, size: 1, group_memory };
        Self { board, reports: 0, alone, watchdog_ns, stopping: false }
    }

    /// Whether the stop packet has come.
    pub fn is_stopping(&self) -> bool {
        self.stopping
    }
}

impl Agent for Gpu<'_> {
    #[inline(always)]
    fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch> {
        let [x, y, z] = dispatch.packet().grid_size;
        if x | y | z == 1 {
            let (id, start, size) = ([0; 3], [0; 3], [1; 3]);
            // SAFETY: the submitter vouches for the kernel's arguments.
            unsafe { kernels::run(dispatch, &Bounds { id, start, size }, &self.alone) }?;
        } else {
            core::hint::cold_path();
            kernels::check(dispatch.packet().kernel_object)?;
            self.reports = self.board.run(dispatch, self.reports, self.watchdog_ns);
        }
        Ok(Launch::Finished)
    }

    fn call(&mut self, packet: &AgentDispatch) -> Result<()> {
        self.stopping = packet.function == STOP;
        self.stopping.then_some(()).ok_or(Error::InvalidPacket)
    }

    /// Headers and dependencies are read with system-scope acquires already.
    fn acquire(&mut self, _scope: FenceScope) {}

    /// Left to whatever tells others of the work: posting a grid, or completing a signal.
    fn release(&mut self, _scope: FenceScope) {}
}
