//! `hsa_status_t`, its texts, and the one place where an [`Error`] becomes one.

use crate::failure::{CStatus, Cause, Code, Failure};
use aqlite_core::Error;
use core::num::NonZeroU32;

/// `errors` lists the errors that become a status, first the one that says least beyond it. Any other
/// error becomes `HSA_STATUS_ERROR`.
macro_rules! statuses {
    (enum hsa_status_t {
        #[doc = $success:literal] HSA_STATUS_SUCCESS = 0,
        $(#[doc = $text:literal] $(#[errors($first:ident $(, $other:ident)*)])? $name:ident = $value:literal,)*
    }) => {
        $(#[doc = $text]
        #[allow(dead_code)]
        pub const $name: Failure = Failure::new(Code(NonZeroU32::new($value).unwrap()), Cause::STATUS);)*

        const NUMBERS: &[u16] = &[0, $($value),*];
        /// One string rather than an array of them, which the dynamic linker would have to relocate.
        const TEXTS: &str =
            concat!("HSA_STATUS_SUCCESS:", $success, "\0", $(stringify!($name), ":", $text, "\0"),*);

        impl From<Error> for Failure {
            fn from(error: Error) -> Self {
                let status = match error {
                    $($(Error::$first $(| Error::$other)* => $name,)?)*
                    _ => HSA_STATUS_ERROR,
                };
                status.caused_by(error)
            }
        }

        /// An error that C will see as `code`, if there is one. It is never taken for a full stream.
        pub fn cause_of(code: Code) -> Error {
            match code.0.get() {
                $($($value if Error::$first != Error::WouldBlock => Error::$first,)?)*
                _ => Error::HostFailed,
            }
        }
    };
}

statuses! {
    enum hsa_status_t {
        /// The call succeeded.
        HSA_STATUS_SUCCESS = 0,
        /// A callback ended the iteration early.
        HSA_STATUS_INFO_BREAK = 1,
        /// No such memory pool.
        HSA_STATUS_ERROR_INVALID_MEMORY_POOL = 40,
        /// An agent used an address outside every aperture.
        #[errors(ApertureViolation)]
        HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION = 41,
        /// An agent met an illegal instruction.
        #[errors(IllegalInstruction)]
        HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION = 42,
        /// An agent touched memory that it has no access to.
        #[errors(MemoryFault)]
        HSA_STATUS_ERROR_MEMORY_FAULT = 43,
        /// The mask was set, less some compute units that are not available.
        HSA_STATUS_CU_MASK_REDUCED = 44,
        /// The kernel needs more registers than the agent has.
        #[errors(TooManyRegisters)]
        HSA_STATUS_ERROR_OUT_OF_REGISTERS = 45,
        /// The resource is busy; try again.
        #[errors(WouldBlock, Timeout)]
        HSA_STATUS_ERROR_RESOURCE_BUSY = 46,
        /// The call is not supported.
        HSA_STATUS_ERROR_NOT_SUPPORTED = 47,
        /// The call needs XNACK, which is off. Newer than ROCm 7.2.
        HSA_STATUS_ERROR_XNACK_DISABLED = 48,
        /// The call failed, or this agent or build lacks what it needs.
        HSA_STATUS_ERROR = 0x1000,
        /// An argument is null, out of range or misaligned.
        #[errors(InvalidArgument, InvalidSize, StaleHandle, InvalidWorkgroup)]
        HSA_STATUS_ERROR_INVALID_ARGUMENT = 0x1001,
        /// The agent does not offer this kind of queue.
        HSA_STATUS_ERROR_INVALID_QUEUE_CREATION = 0x1002,
        /// The allocation is not allowed, too large or unknown.
        #[errors(InvalidAllocation, GroupMemoryTooLarge, ArgumentsTooLarge)]
        HSA_STATUS_ERROR_INVALID_ALLOCATION = 0x1003,
        /// No such agent, or not an agent fit for this call.
        HSA_STATUS_ERROR_INVALID_AGENT = 0x1004,
        /// No such region.
        HSA_STATUS_ERROR_INVALID_REGION = 0x1005,
        /// No such signal.
        #[errors(InvalidSignal, EventRecycled)]
        HSA_STATUS_ERROR_INVALID_SIGNAL = 0x1006,
        /// No such queue, or not a queue fit for this call.
        #[errors(InvalidQueue, Closed)]
        HSA_STATUS_ERROR_INVALID_QUEUE = 0x1007,
        /// Memory, threads or one of the runtime's limits ran out.
        #[errors(OutOfMemory, RewriteTooLarge, TooManySignals, TooManyQueues, TooManyRingBytes,
            TooManyHandlers, TooManyInterceptors, TooManyKernels, TooManyScopes, TooManyStreams,
            GridTooLarge, RecordingFull, TooManyAgents, TooManyAllocations, TooManyCopies,
            TooManyGroups, TooManyExecutables, TooManySymbols, ScratchTooLarge, NoThread)]
        HSA_STATUS_ERROR_OUT_OF_RESOURCES = 0x1008,
        /// A packet is malformed.
        #[errors(InvalidPacket)]
        HSA_STATUS_ERROR_INVALID_PACKET_FORMAT = 0x1009,
        /// A resource could not be released.
        HSA_STATUS_ERROR_RESOURCE_FREE = 0x100A,
        /// The runtime is not initialised.
        #[errors(ShutDown)]
        HSA_STATUS_ERROR_NOT_INITIALIZED = 0x100B,
        /// The runtime was initialised too many times.
        HSA_STATUS_ERROR_REFCOUNT_OVERFLOW = 0x100C,
        /// The arguments do not go together.
        #[errors(InvalidGrid, UnknownTarget, WrongProcessor, WrongTargetFeature, Overlap)]
        HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS = 0x100D,
        /// An index is out of range.
        #[errors(OutOfBounds)]
        HSA_STATUS_ERROR_INVALID_INDEX = 0x100E,
        /// No such instruction set.
        HSA_STATUS_ERROR_INVALID_ISA = 0x100F,
        /// The code object or kernel object is unknown or malformed.
        #[errors(InvalidKernel, NotACodeObject, CompressedBundle, TruncatedCodeObject,
            UnlinkedCodeObject, UnsupportedCodeObjectVersion, MalformedCodeObject, MalformedSegment,
            MalformedSymbol, MalformedKernelDescriptor, MalformedRelocation, UnsupportedRelocation,
            MalformedMetadata)]
        HSA_STATUS_ERROR_INVALID_CODE_OBJECT = 0x1010,
        /// No such executable.
        #[errors(InvalidExecutable)]
        HSA_STATUS_ERROR_INVALID_EXECUTABLE = 0x1011,
        /// The executable is frozen.
        #[errors(FrozenExecutable)]
        HSA_STATUS_ERROR_FROZEN_EXECUTABLE = 0x1012,
        /// No symbol has this name.
        #[errors(UnknownSymbol)]
        HSA_STATUS_ERROR_INVALID_SYMBOL_NAME = 0x1013,
        /// The variable is already defined.
        #[errors(DuplicateSymbol)]
        HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED = 0x1014,
        /// A variable is not defined.
        #[errors(UndefinedSymbol)]
        HSA_STATUS_ERROR_VARIABLE_UNDEFINED = 0x1015,
        /// A kernel raised an exception.
        #[errors(KernelTrap)]
        HSA_STATUS_ERROR_EXCEPTION = 0x1016,
        /// No instruction set has this name.
        HSA_STATUS_ERROR_INVALID_ISA_NAME = 0x1017,
        /// No such symbol of a code object.
        HSA_STATUS_ERROR_INVALID_CODE_SYMBOL = 0x1018,
        /// No such symbol of an executable.
        HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL = 0x1019,
        /// The file descriptor is not valid.
        #[errors(File, UnreadableFile, EndOfFile)]
        HSA_STATUS_ERROR_INVALID_FILE = 0x1020,
        /// No such code-object reader.
        HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER = 0x1021,
        /// No such cache.
        HSA_STATUS_ERROR_INVALID_CACHE = 0x1022,
        /// No such wavefront.
        HSA_STATUS_ERROR_INVALID_WAVEFRONT = 0x1023,
        /// No such signal group.
        HSA_STATUS_ERROR_INVALID_SIGNAL_GROUP = 0x1024,
        /// The runtime is not in a state that allows this call.
        #[errors(NotProfiled, WouldDeadlock)]
        HSA_STATUS_ERROR_INVALID_RUNTIME_STATE = 0x1025,
        /// The device is lost.
        #[errors(DeviceLost, PeerLost)]
        HSA_STATUS_ERROR_FATAL = 0x1026,
        /// No such program.
        HSA_EXT_STATUS_ERROR_INVALID_PROGRAM = 0x2000,
        /// No such module.
        HSA_EXT_STATUS_ERROR_INVALID_MODULE = 0x2001,
        /// The module does not fit the program.
        HSA_EXT_STATUS_ERROR_INCOMPATIBLE_MODULE = 0x2002,
        /// The program already has the module.
        HSA_EXT_STATUS_ERROR_MODULE_ALREADY_INCLUDED = 0x2003,
        /// Two declarations of a symbol differ.
        HSA_EXT_STATUS_ERROR_SYMBOL_MISMATCH = 0x2004,
        /// The finalizer failed.
        HSA_EXT_STATUS_ERROR_FINALIZATION_FAILED = 0x2005,
        /// Two control directives differ.
        HSA_EXT_STATUS_ERROR_DIRECTIVE_MISMATCH = 0x2006,
        /// The image format is not supported.
        HSA_EXT_STATUS_ERROR_IMAGE_FORMAT_UNSUPPORTED = 0x3000,
        /// The image size is not supported.
        HSA_EXT_STATUS_ERROR_IMAGE_SIZE_UNSUPPORTED = 0x3001,
        /// The image pitch is not supported.
        HSA_EXT_STATUS_ERROR_IMAGE_PITCH_UNSUPPORTED = 0x3002,
        /// The sampler is not supported.
        HSA_EXT_STATUS_ERROR_SAMPLER_DESCRIPTOR_UNSUPPORTED = 0x3003,
    }
}

/// The name and meaning of a status. A zero byte follows the text.
pub fn text(status: CStatus) -> Option<&'static [u8]> {
    let number = status.map_or_else(|code| code.0.get(), |()| 0);
    let index = NUMBERS.iter().position(|&known| u32::from(known) == number)?;
    TEXTS.as_bytes().split(|&byte| byte == 0).nth(index)
}

impl Code {
    /// The fault among `faults` that has this status, or else a trap.
    pub fn fault_among(self, faults: &[Error]) -> Error {
        let found = faults.iter().find(|&&fault| Failure::from(fault).code() == self);
        found.copied().unwrap_or(Error::KernelTrap)
    }
}
