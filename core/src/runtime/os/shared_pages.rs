//! Pages that processes share, for signals.

use crate::Result;
use crate::atomic::AtomicU32;
use core::ptr::NonNull;

/// Lets another process attach a shared signal, for as long as the process that gave the handle
/// has that signal. It is plain data, to be sent in any way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct IpcSignalHandle(pub [u32; 8]);

/// The part of an [`Os`](super::Os) that has processes.
pub trait SharedPages: Sync {
    /// Maps a new zeroed page, or the one that `from` names, in place of `page`. Returns this
    /// process's handle to it. A handle that names none is [`StaleHandle`](crate::Error::StaleHandle).
    ///
    /// # Safety
    /// `page` starts a page of [`Os::memory`](super::Os::memory) whose contents the caller gives up.
    unsafe fn share(
        &self,
        page: NonNull<u8>,
        from: Option<&IpcSignalHandle>,
    ) -> Result<IpcSignalHandle>;

    /// Puts a private zeroed page back, and ends the handle.
    ///
    /// # Safety
    /// The page and the handle are those of one call of `share`, which is undone only once.
    unsafe fn unshare(&self, page: NonNull<u8>, handle: &IpcSignalHandle);

    /// Sleeps if each of up to 128 words holds the value beside it, until one is woken in any
    /// process. It may return early.
    fn wait_for_any(&self, words: &mut dyn Iterator<Item = (&AtomicU32, u32)>);

    /// Wakes all that sleep on `word`, in every process.
    fn wake(&self, word: &AtomicU32);
}
