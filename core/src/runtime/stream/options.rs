//! How a stream is made, and what tools are told about it.

use crate::runtime::Priority;

/// The descriptor that stands for the console on a machine with no files.
pub(super) const STANDARD_OUTPUT: i32 = 1;

/// How a [`Stream`](super::Stream) is made. Start from [`Options::new`] and change fields.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options<'a> {
    /// Worker mode: the stream's thread encodes commands rather than the caller. Default: off.
    pub worker: bool,
    /// Gives every command timestamps. Commands then never overlap. Default: off.
    pub profiling: bool,
    /// Allows [cooperative](super::Launch::cooperative) launches. Default: off.
    pub cooperative: bool,
    /// Waits spin and yield, but never sleep. Default: off.
    pub spin_only: bool,
    /// The queue's priority. Default: normal.
    pub priority: Priority,
    /// The queue's [CU mask](crate::runtime::Queue::set_cu_mask). Default: empty, for all units.
    pub cu_mask: &'a [u32],
    /// The bytes of the kernarg ring, which also stages writes. At least 2 KiB. Default: 0, for
    /// `Config::stream_kernarg_bytes`.
    pub kernarg_bytes: u32,
    /// The bytes that one kernel may print. Default: 0, for `Config::stream_print_bytes`.
    pub print_bytes: u32,
    /// The file descriptor that kernels print to. The stream keeps a duplicate of any but the
    /// default, standard output.
    pub print_to: i32,
    pub(super) track_hazards: bool,
}

impl Options<'_> {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            worker: false,
            profiling: false,
            cooperative: false,
            spin_only: false,
            priority: Priority::Normal,
            cu_mask: &[],
            kernarg_bytes: 0,
            print_bytes: 0,
            print_to: STANDARD_OUTPUT,
            track_hazards: true,
        }
    }

    /// Takes it that commands which declare their memory never conflict. For showing that a test
    /// can tell, and outside the compatibility promise.
    ///
    /// # Safety
    /// They do not, or their racing is harmless.
    #[doc(hidden)]
    #[must_use]
    pub const unsafe fn without_hazard_tracking(mut self) -> Self {
        self.track_hazards = false;
        self
    }
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self::new()
    }
}

/// The kinds of memory between which a copy moves bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Direction {
    /// Within the host's memory.
    HostToHost = 0,
    /// From the host, or from a file.
    HostToDevice = 1,
    /// To the host, or to a file.
    DeviceToHost = 2,
    /// Within one agent's memory.
    DeviceToDevice = 3,
    /// From one agent's memory to another's.
    Peer = 4,
}

/// What [`Runtime::observe_streams`](crate::runtime::Runtime::observe_streams) reports, with the stream's
/// [id](super::Stream::id).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// The stream has been made.
    Created,
    /// The stream has drained, and is gone.
    Destroyed,
    /// The stream has accepted a copy.
    Copy {
        /// Between which kinds of memory.
        direction: Direction,
        /// How many bytes it moves.
        bytes: u64,
        /// The copy's event.
        event: super::Event,
    },
}
