//! `hsa_status_t`, its texts, and the one place where an [`Error`] becomes one.

use crate::failure::{Cause, Failure};
use aqlite_core::Error;
use core::num::NonZeroU32;

/// A status other than success.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Code(pub NonZeroU32);

/// A status as C has it. Rust guarantees that this is passed as a `u32` in which 0 is `Ok`.
pub type CStatus = Result<(), Code>;

/// A status with its cause. `#[export]` turns it into a [`CStatus`].
pub type hsa_status_t = Result<(), Failure>;

macro_rules! statuses {
    (enum hsa_status_t {
        #[doc = $success:literal] HSA_STATUS_SUCCESS = 0,
        $(#[doc = $text:literal] $name:ident = $value:literal,)*
    }) => {
        $(#[doc = $text]
        #[allow(dead_code)]
        pub const $name: Failure = Failure::new(Code(NonZeroU32::new($value).unwrap()), Cause::STATUS);)*

        const NUMBERS: &[u16] = &[0, $($value),*];
        /// One string rather than an array of them, which the dynamic linker would have to relocate.
        const TEXTS: &str =
            concat!("HSA_STATUS_SUCCESS:", $success, "\0", $(stringify!($name), ":", $text, "\0"),*);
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
        HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION = 41,
        /// An agent met an illegal instruction.
        HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION = 42,
        /// An agent touched memory that it has no access to.
        HSA_STATUS_ERROR_MEMORY_FAULT = 43,
        /// The mask was set, less some compute units that are not available.
        HSA_STATUS_CU_MASK_REDUCED = 44,
        /// The kernel needs more registers than the agent has.
        HSA_STATUS_ERROR_OUT_OF_REGISTERS = 45,
        /// The resource is busy; try again.
        HSA_STATUS_ERROR_RESOURCE_BUSY = 46,
        /// The call is not supported.
        HSA_STATUS_ERROR_NOT_SUPPORTED = 47,
        /// The call needs XNACK, which is off. Newer than ROCm 7.2.
        HSA_STATUS_ERROR_XNACK_DISABLED = 48,
        /// The call failed, or this agent or build lacks what it needs.
        HSA_STATUS_ERROR = 0x1000,
        /// An argument is null, out of range or misaligned.
        HSA_STATUS_ERROR_INVALID_ARGUMENT = 0x1001,
        /// The agent does not offer this kind of queue.
        HSA_STATUS_ERROR_INVALID_QUEUE_CREATION = 0x1002,
        /// The allocation is not allowed, too large or unknown.
        HSA_STATUS_ERROR_INVALID_ALLOCATION = 0x1003,
        /// No such agent, or not an agent fit for this call.
        HSA_STATUS_ERROR_INVALID_AGENT = 0x1004,
        /// No such region.
        HSA_STATUS_ERROR_INVALID_REGION = 0x1005,
        /// No such signal.
        HSA_STATUS_ERROR_INVALID_SIGNAL = 0x1006,
        /// No such queue, or not a queue fit for this call.
        HSA_STATUS_ERROR_INVALID_QUEUE = 0x1007,
        /// Memory, threads or one of the runtime's limits ran out.
        HSA_STATUS_ERROR_OUT_OF_RESOURCES = 0x1008,
        /// A packet is malformed.
        HSA_STATUS_ERROR_INVALID_PACKET_FORMAT = 0x1009,
        /// A resource could not be released.
        HSA_STATUS_ERROR_RESOURCE_FREE = 0x100A,
        /// The runtime is not initialised.
        HSA_STATUS_ERROR_NOT_INITIALIZED = 0x100B,
        /// The runtime was initialised too many times.
        HSA_STATUS_ERROR_REFCOUNT_OVERFLOW = 0x100C,
        /// The arguments do not go together.
        HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS = 0x100D,
        /// An index is out of range.
        HSA_STATUS_ERROR_INVALID_INDEX = 0x100E,
        /// No such instruction set.
        HSA_STATUS_ERROR_INVALID_ISA = 0x100F,
        /// The code object or kernel object is unknown or malformed.
        HSA_STATUS_ERROR_INVALID_CODE_OBJECT = 0x1010,
        /// No such executable.
        HSA_STATUS_ERROR_INVALID_EXECUTABLE = 0x1011,
        /// The executable is frozen.
        HSA_STATUS_ERROR_FROZEN_EXECUTABLE = 0x1012,
        /// No symbol has this name.
        HSA_STATUS_ERROR_INVALID_SYMBOL_NAME = 0x1013,
        /// The variable is already defined.
        HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED = 0x1014,
        /// A variable is not defined.
        HSA_STATUS_ERROR_VARIABLE_UNDEFINED = 0x1015,
        /// A kernel raised an exception.
        HSA_STATUS_ERROR_EXCEPTION = 0x1016,
        /// No instruction set has this name.
        HSA_STATUS_ERROR_INVALID_ISA_NAME = 0x1017,
        /// No such symbol of a code object.
        HSA_STATUS_ERROR_INVALID_CODE_SYMBOL = 0x1018,
        /// No such symbol of an executable.
        HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL = 0x1019,
        /// The file descriptor is not valid.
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
        HSA_STATUS_ERROR_INVALID_RUNTIME_STATE = 0x1025,
        /// The device is lost.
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

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::InvalidArgument | Error::InvalidSize | Error::StaleHandle => {
                HSA_STATUS_ERROR_INVALID_ARGUMENT
            }
            Error::InvalidSignal => HSA_STATUS_ERROR_INVALID_SIGNAL,
            Error::InvalidQueue | Error::Closed => HSA_STATUS_ERROR_INVALID_QUEUE,
            Error::WouldBlock | Error::Timeout => HSA_STATUS_ERROR_RESOURCE_BUSY,
            Error::ShutDown => HSA_STATUS_ERROR_NOT_INITIALIZED,
            Error::InvalidPacket => HSA_STATUS_ERROR_INVALID_PACKET_FORMAT,
            Error::InvalidGrid => HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS,
            Error::InvalidWorkgroup => HSA_STATUS_ERROR_INVALID_ARGUMENT,
            Error::GroupMemoryTooLarge | Error::InvalidAllocation => {
                HSA_STATUS_ERROR_INVALID_ALLOCATION
            }
            Error::InvalidKernel
            | Error::NotACodeObject
            | Error::CompressedBundle
            | Error::TruncatedCodeObject
            | Error::UnlinkedCodeObject
            | Error::UnsupportedCodeObjectVersion
            | Error::MalformedCodeObject
            | Error::MalformedSegment
            | Error::MalformedSymbol
            | Error::MalformedKernelDescriptor
            | Error::MalformedRelocation
            | Error::UnsupportedRelocation
            | Error::MalformedMetadata => HSA_STATUS_ERROR_INVALID_CODE_OBJECT,
            Error::UnknownTarget | Error::WrongProcessor | Error::WrongTargetFeature => {
                HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS
            }
            Error::UndefinedSymbol => HSA_STATUS_ERROR_VARIABLE_UNDEFINED,
            Error::DuplicateSymbol => HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED,
            Error::UnknownSymbol => HSA_STATUS_ERROR_INVALID_SYMBOL_NAME,
            Error::InvalidExecutable => HSA_STATUS_ERROR_INVALID_EXECUTABLE,
            Error::FrozenExecutable => HSA_STATUS_ERROR_FROZEN_EXECUTABLE,
            Error::OutOfBounds => HSA_STATUS_ERROR_INVALID_INDEX,
            Error::Overlap => HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS,
            Error::ArgumentsTooLarge => HSA_STATUS_ERROR_INVALID_ALLOCATION,
            Error::EventRecycled => HSA_STATUS_ERROR_INVALID_SIGNAL,
            Error::NotProfiled | Error::WouldDeadlock => HSA_STATUS_ERROR_INVALID_RUNTIME_STATE,
            Error::UnreadableFile | Error::File | Error::EndOfFile => HSA_STATUS_ERROR_INVALID_FILE,
            Error::KernelTrap => HSA_STATUS_ERROR_EXCEPTION,
            Error::TooManyRegisters => HSA_STATUS_ERROR_OUT_OF_REGISTERS,
            Error::IllegalInstruction => HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION,
            Error::MemoryFault => HSA_STATUS_ERROR_MEMORY_FAULT,
            Error::ApertureViolation => HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION,
            Error::DeviceLost | Error::PeerLost => HSA_STATUS_ERROR_FATAL,
            Error::RewriteTooLarge
            | Error::TooManySignals
            | Error::TooManyQueues
            | Error::TooManyRingBytes
            | Error::TooManyHandlers
            | Error::TooManyInterceptors
            | Error::TooManyKernels
            | Error::TooManyScopes
            | Error::TooManyStreams
            | Error::GridTooLarge
            | Error::RecordingFull
            | Error::TooManyAgents
            | Error::TooManyAllocations
            | Error::TooManyCopies
            | Error::TooManyGroups
            | Error::TooManyExecutables
            | Error::TooManySymbols
            | Error::ScratchTooLarge
            | Error::OutOfMemory
            | Error::NoThread => HSA_STATUS_ERROR_OUT_OF_RESOURCES,
            _ => HSA_STATUS_ERROR,
        };
        status.caused_by(error)
    }
}
