//! Why a call failed.

use crate::prelude::*;
use crate::text::c_string;
use aqlite_core::Error;
use aqlite_core::log::Text;
use aqlite_core::runtime::os::ThreadSlot;
use core::ffi::CStr;
use core::num::NonZeroU32;
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::*};
use core::{fmt, ptr};

const MESSAGE_BYTES: usize = 192;
const MESSAGE_COUNT: usize = if cfg!(feature = "linux") { 256 } else { 4 };

/// The messages that have been handed out, each once. Threads share them, so a thread needs no
/// buffer of its own.
static MESSAGES: [[AtomicU8; MESSAGE_BYTES]; MESSAGE_COUNT] =
    [const { [const { AtomicU8::new(0) }; _] }; _];
/// How many messages have been written. Relaxed: it only picks a place.
static WRITTEN: AtomicUsize = AtomicUsize::new(0);

/// A call that has failed.
struct Refusal {
    call: *const c_char,
    failure: Failure,
}

/// Keeps the failure of the call whose static name is `call`, for this thread.
#[cold]
#[inline(never)]
pub fn record(call: *const c_char, failure: Failure) {
    if [HSA_STATUS_INFO_BREAK, HSA_STATUS_CU_MASK_REDUCED].contains(&failure) {
        return;
    }
    // Only a callback's status can pass 16 bits, and its message does not give the status.
    let status = failure.code().0.get() as usize & 0xFFFF;
    ThreadSlot::FailedCall.set(call.cast_mut().cast());
    ThreadSlot::FailedArgument.set(failure.text.cast_mut().cast());
    ThreadSlot::FailureCause
        .set(ptr::without_provenance_mut(usize::from(failure.cause().0) << 16 | status));
    // Programs poll with calls that answer "busy".
    if failure != HSA_STATUS_ERROR_RESOURCE_BUSY {
        aqlite_core::log!(Info, "{}", Refusal { call, failure });
    }
}

impl Refusal {
    /// What [`record`] last kept on this thread.
    fn last() -> Option<Self> {
        let (call, word) = (ThreadSlot::FailedCall.get(), ThreadSlot::FailureCause.get().addr());
        let code = Code(NonZeroU32::new((word as u16).into()).unwrap_or(NonZeroU32::MAX));
        let text = ThreadSlot::FailedArgument.get().cast();
        let failure = Failure::from_parts(code, Cause((word >> 16) as u16), text);
        (!call.is_null()).then_some(Self { call: call.cast(), failure })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// No one argument is to blame for these.
        const STATES: [Failure; 4] = [
            HSA_STATUS_ERROR_NOT_INITIALIZED,
            HSA_STATUS_ERROR_OUT_OF_RESOURCES,
            HSA_STATUS_ERROR_RESOURCE_BUSY,
            HSA_STATUS_ERROR_INVALID_RUNTIME_STATE,
        ];
        // SAFETY: a call's name and a failure's text are static C strings, and null is not passed.
        let text = |text: *const c_char| Text(unsafe { CStr::from_ptr(text) }.to_bytes());
        let Self { call, failure } = *self;
        write!(f, "{}: ", text(call))?;
        let is_about_argument = failure.cause() != Cause::CALLBACK && !STATES.contains(&failure);
        match failure.cause() {
            Cause::TEXT => return text(failure.text).fmt(f),
            _ if is_about_argument && !failure.text.is_null() => {
                write!(f, "{}: ", text(failure.text))?
            }
            _ => {}
        }
        match failure.cause() {
            Cause(code @ ..=0xFF) if let Some(error) = Error::from_code(code as u8) => error.fmt(f),
            Cause::NULL => f.write_str("the pointer is null"),
            Cause::CALLBACK => f.write_str("the callback returned an error"),
            _ if failure == HSA_STATUS_ERROR_INVALID_ARGUMENT => {
                f.write_str("the value is unknown or out of range")
            }
            _ => write_meaning(failure.code(), f),
        }
    }
}

/// Writes the sentence that follows a status's name as a clause: no capital, and no full stop.
fn write_meaning(code: Code, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let text = crate::status::text(Err(code)).unwrap_or_default();
    match text.splitn(2, |&byte| byte == b':').nth(1) {
        Some([b' ', first, rest @ .., b'.']) => {
            write!(f, "{}{}", char::from(first.to_ascii_lowercase()), Text(rest))
        }
        _ => Ok(()),
    }
}

/// Says why the calling thread's last failed call failed, as in "hsa_queue_create: queue: the pointer
/// is null", or gives an empty string if none has. Calls that succeed do not change the answer. The
/// text lasts until the process has asked for 256 different ones, or 4 with no OS.
#[export(locks)]
fn aqlite_last_error() -> *const c_char {
    let Some(refusal) = Refusal::last() else { return c"".as_ptr() };
    keep(&c_string::<MESSAGE_BYTES>(format_args!("{refusal}"))).as_ptr().cast()
}

/// The shared copy of a C string, made now in the oldest place if there is none.
fn keep(text: &[u8]) -> &'static [AtomicU8] {
    // Acquire and release: the first byte is written last, so a copy that matches is whole.
    let is_same = |kept: &&[AtomicU8; _]| kept.iter().zip(text).all(|(a, b)| a.load(Acquire) == *b);
    MESSAGES.iter().take(WRITTEN.load(Relaxed)).find(is_same).unwrap_or_else(|| {
        let place = &MESSAGES[WRITTEN.fetch_add(1, Relaxed) % MESSAGE_COUNT];
        place[0].store(0, Relaxed);
        place.iter().zip(text).rev().for_each(|(kept, &byte)| kept.store(byte, Release));
        place
    })
}
