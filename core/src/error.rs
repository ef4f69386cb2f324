//! The one error type of the engine.

use zerocopy::TryFromBytes;

/// The result of a call that can fail.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a call was refused, or why a queue faulted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, TryFromBytes)]
#[repr(u8)]
#[non_exhaustive]
pub enum Error {
    /// There is no room now. Nothing changed; the call may succeed later.
    #[error("no room now; try again")]
    WouldBlock = 1,
    /// The deadline passed first.
    #[error("the deadline passed")]
    Timeout,
    /// An argument is out of range or misaligned.
    #[error("an argument is out of range or misaligned")]
    InvalidArgument,
    /// A ring size is not a power of two in range, or a batch can never fit its ring.
    #[error("a ring size must be a power of two in range, and a batch must fit its ring")]
    InvalidSize,
    /// A signal handle is made up or stale.
    #[error("no such signal")]
    InvalidSignal,
    /// A queue handle is made up or stale, or this kind of queue lacks the operation.
    #[error("no such queue, or not a queue with this operation")]
    InvalidQueue,
    /// A handler, interceptor or other handle is made up or stale.
    #[error("the handle is stale")]
    StaleHandle,
    /// Something that has one owner was asked for twice.
    #[error("already claimed")]
    AlreadyClaimed,
    /// This build or this agent does not offer the operation.
    #[error("not supported")]
    Unsupported,

    /// A packet's type, vendor format, fence scope or condition is unknown.
    #[error("malformed packet: unknown type, format, fence scope or condition")]
    InvalidPacket,
    /// A dispatch's dimension count or grid size is invalid.
    #[error("malformed dispatch: bad dimension count or grid size")]
    InvalidGrid,
    /// A dispatch's workgroup is empty or larger than the agent allows.
    #[error("malformed dispatch: the workgroup is empty or too large")]
    InvalidWorkgroup,
    /// A dispatch asks for more group memory than the agent has.
    #[error("the dispatch needs more group memory than the agent has")]
    GroupMemoryTooLarge,
    /// A dispatch names a kernel that the agent does not know.
    #[error("the agent does not know this kernel object")]
    InvalidKernel,
    /// A running kernel reported a failure.
    #[error("a kernel trapped")]
    KernelTrap,
    /// A kernel needs more registers than the GPU has.
    #[error("the kernel needs more registers than the GPU has")]
    TooManyRegisters,
    /// A kernel ran an instruction that the GPU does not know.
    #[error("a kernel ran an illegal instruction")]
    IllegalInstruction,
    /// An agent touched memory that is not mapped for it, or in a way that is not allowed.
    #[error("memory fault: the address is not mapped for this access")]
    MemoryFault,
    /// A kernel used an address outside the GPU's address space.
    #[error("a kernel used an address outside the GPU's address space")]
    ApertureViolation,
    /// A dispatch's private memory does not fit the queue's scratch budget.
    #[error("the dispatch's private memory exceeds the scratch budget")]
    ScratchTooLarge,
    /// The GPU was reset, or stopped answering.
    #[error("the GPU was reset or stopped answering")]
    DeviceLost,
    /// The GPU driver refused a call.
    #[error("the GPU driver refused the call")]
    Driver,
    /// A barrier depends on work that will never complete.
    #[error("a barrier depends on work that failed")]
    DependencyFailed,
    /// Interceptors turned one packet into more than the overflow buffer holds.
    #[error("a rewrite exceeded the intercept queue's overflow limit")]
    RewriteTooLarge,
    /// The work was withdrawn before it finished.
    #[error("the work was cancelled")]
    Cancelled,
    /// The queue was inactivated or closed.
    #[error("the queue is closed")]
    Closed,
    /// The runtime has shut down.
    #[error("the runtime has shut down")]
    ShutDown,

    /// The bytes are not an ELF file for AMDGPU and HSA.
    #[error("not an AMDGPU code object; a host program must be unpacked first")]
    NotACodeObject,
    /// The bytes are a Clang offload bundle that is compressed.
    #[error("the offload bundle is compressed; build it with --no-offload-compress")]
    CompressedBundle,
    /// A header, segment or section lies past the end of the bytes.
    #[error("the code object is truncated")]
    TruncatedCodeObject,
    /// The code object is a relocatable file.
    #[error("the code object is not linked; pass it through `ld.lld -shared`")]
    UnlinkedCodeObject,
    /// The code object's version is not 4, 5 or 6.
    #[error("only code object versions 4, 5 and 6 are supported")]
    UnsupportedCodeObjectVersion,
    /// The ELF header contradicts itself, or a table is missing.
    #[error("malformed code object: bad ELF header")]
    MalformedCodeObject,
    /// Loadable segments are missing, overlap, or have impossible sizes.
    #[error("malformed code object: bad segment")]
    MalformedSegment,
    /// The symbol table is missing or damaged, or a symbol lies outside the image.
    #[error("malformed code object: bad symbol")]
    MalformedSymbol,
    /// A kernel descriptor or its entry point is misaligned or outside the image.
    #[error("malformed code object: bad kernel descriptor")]
    MalformedKernelDescriptor,
    /// A relocation names no symbol or lies outside the image.
    #[error("malformed code object: bad relocation")]
    MalformedRelocation,
    /// A relocation is of a kind that only a linker applies.
    #[error("the code object has a kind of relocation that loaders do not apply")]
    UnsupportedRelocation,
    /// The MessagePack metadata is damaged or contradicts itself.
    #[error("malformed code object: bad metadata")]
    MalformedMetadata,
    /// A processor or a target feature is not known.
    #[error("unknown processor or target feature")]
    UnknownTarget,
    /// The code was built for another processor.
    #[error("the code object was built for another processor")]
    WrongProcessor,
    /// The code needs the opposite `xnack` or `sramecc` setting.
    #[error("the code object was built for another xnack or sramecc setting")]
    WrongTargetFeature,
    /// A code object uses a variable that nothing has defined.
    #[error("the code object uses a variable that is not defined")]
    UndefinedSymbol,
    /// A name is defined twice for one agent.
    #[error("the symbol is already defined")]
    DuplicateSymbol,
    /// An executable's handle is made up or stale.
    #[error("no such executable")]
    InvalidExecutable,
    /// The executable takes no more code objects or variables.
    #[error("the executable is frozen")]
    FrozenExecutable,
    /// A descriptor is not that of a regular file that is open for reading.
    #[error("not a regular file that is open for reading")]
    UnreadableFile,
    /// The limit on executables, readers, code objects or services is reached.
    #[error("the executable limit is reached")]
    TooManyExecutables,
    /// An executable's symbol limit is reached.
    #[error("the executable's symbol limit is reached")]
    TooManySymbols,
    /// No symbol has this name.
    #[error("no symbol has this name")]
    UnknownSymbol,
    /// A printf record does not match its format, or names none.
    #[error("malformed printf record")]
    MalformedPrintf,
    /// A hostcall packet or its list is damaged.
    #[error("malformed hostcall")]
    MalformedHostcall,

    /// A copy, fill or view reaches outside its memory.
    #[error("the range is outside the buffer")]
    OutOfBounds,
    /// A command would write memory that it also uses in another way.
    #[error("the ranges overlap")]
    Overlap,
    /// An argument block is larger than half of the stream's kernarg ring.
    #[error("the arguments are larger than half of the kernarg ring")]
    ArgumentsTooLarge,
    /// A cooperative grid has more workgroups than can run at once.
    #[error("a cooperative grid has more workgroups than can run at once")]
    GridTooLarge,
    /// An event's record has been reused, so its timestamps are gone.
    #[error("the event's record has been recycled")]
    EventRecycled,
    /// Timestamps were asked of a stream that does not keep them.
    #[error("the stream is not profiling")]
    NotProfiled,
    /// A host function or a user event reported a failure.
    #[error("a host function or user event failed")]
    HostFailed,
    /// The system refused to read, write or map a file.
    #[error("the file cannot be read, written or mapped")]
    File,
    /// A file ends before the range to be read from it does.
    #[error("the file is shorter than the transfer")]
    EndOfFile,
    /// The host has a buffer mapped.
    #[error("the buffer is mapped by the host")]
    BufferMapped,
    /// The wait could end only after the kernel or callback that makes it has returned.
    #[error("the call would wait for its own caller")]
    WouldDeadlock,
    /// A recording's memory is used up.
    #[error("the recording is full")]
    RecordingFull,
    /// The stream limit is reached.
    #[error("the stream limit is reached")]
    TooManyStreams,

    /// The signal limit is reached.
    #[error("the signal limit is reached")]
    TooManySignals,
    /// The queue limit is reached.
    #[error("the queue limit is reached")]
    TooManyQueues,
    /// The handler limit is reached.
    #[error("the handler limit is reached")]
    TooManyHandlers,
    /// The queue's interceptor limit is reached.
    #[error("the queue's interceptor limit is reached")]
    TooManyInterceptors,
    /// The limit on registered kernels is reached.
    #[error("the kernel limit is reached")]
    TooManyKernels,
    /// The limit on open scopes and tasks is reached.
    #[error("the limit on open scopes and tasks is reached")]
    TooManyScopes,
    /// A closure is larger than the storage set aside for it.
    #[error("the closure is larger than a scope's storage")]
    ClosureTooLarge,
    /// The limit on agents, or on the names of instruction sets, is reached.
    #[error("the agent limit is reached")]
    TooManyAgents,
    /// The limit on allocations and locked ranges is reached.
    #[error("the allocation limit is reached")]
    TooManyAllocations,
    /// The limit on copies in flight is reached.
    #[error("the limit on copies in flight is reached")]
    TooManyCopies,
    /// The limit on signal groups is reached.
    #[error("the signal-group limit is reached")]
    TooManyGroups,
    /// A pool cannot give this allocation, or an address is not an allocation's.
    #[error("the pool cannot give this allocation, or there is none at this address")]
    InvalidAllocation,
    /// The system refused memory.
    #[error("out of memory")]
    OutOfMemory,
    /// The system refused a thread.
    #[error("cannot start a thread")]
    NoThread,
    /// The limit on the bytes of all rings together is reached.
    #[error("the limit on the total size of rings is reached")]
    TooManyRingBytes,

    /// The region does not start with a link's magic number.
    #[error("the region is not a link: its magic number is wrong")]
    NotALink,
    /// The server uses another version of the link's format.
    #[error("the link's version is not supported")]
    LinkVersion,
    /// The link's areas do not fit its region, or the region's size is not fixed.
    #[error("the link's sizes do not fit its region")]
    LinkSize,
    /// The other side of a link has closed, died or started again.
    #[error("the link's peer has gone")]
    PeerLost,
    /// No server listens at a link's path.
    #[error("no server listens at this path")]
    NoServer,
    /// The caller may not open a link's socket or file.
    #[error("permission denied")]
    PermissionDenied,
}

impl Error {
    /// The error as a number that fits an atomic word. Never 0.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// This as a queue's fault. Callers read these four as "try again" or "the queue goes on".
    pub(crate) const fn as_fault(self) -> Self {
        match self {
            Self::WouldBlock | Self::Timeout | Self::WouldDeadlock | Self::Cancelled => {
                Self::KernelTrap
            }
            cause => cause,
        }
    }

    /// The inverse of [`Error::code`].
    pub fn from_code(code: u8) -> Option<Self> {
        Self::try_read_from_bytes(&[code]).ok()
    }
}
