//! Where a code object's bytes come from, and the URI by which tools find them again.

use super::array::Array;
use super::memory_of;
use crate::Memory;
use crate::system::System;
use aqlite_core::code_object::CodeObject;
use aqlite_core::{Error, Result};
use core::fmt::{self, Write};
use core::ops::Range;

/// The place that a code object was read from.
pub struct Origin {
    /// The address and size of its bytes in the host's memory.
    pub bytes: Range<usize>,
    /// The descriptor of its file, if it has one.
    pub file: Option<i32>,
    uri: Array<u8>,
}

impl Origin {
    /// `file://PATH#offset=N&size=N` or `memory://PID#offset=N&size=N`.
    pub fn uri(&self) -> &[u8] {
        &self.uri
    }

    /// A file without a path, such as one that has been deleted, gets a memory URI.
    fn new(memory: &'static dyn Memory, bytes: &[u8], file: Option<(i32, u64)>) -> Result<Self> {
        let start = bytes.as_ptr().expose_provenance();
        let mut uri = Array::new(memory);
        let mut buffer = [0; libc::PATH_MAX as usize];
        let place = file.and_then(|(file, offset)| Some((path_of(file, &mut buffer)?, offset)));
        match place {
            Some((path, offset)) => write_file_uri(&mut uri, path, offset),
            // SAFETY: `getpid` has no precondition.
            None => write!(uri, "memory://{}#offset={start:#x}", unsafe { libc::getpid() }),
        }
        .and_then(|()| write!(uri, "&size={}", bytes.len()))
        .map_err(|_| Error::OutOfMemory)?;
        Ok(Self { bytes: start..start + bytes.len(), file: file.map(|(file, _)| file), uri })
    }
}

/// The bytes of a code object, borrowed from C or owned, and the outcome of parsing them.
pub struct Source {
    origin: Origin,
    /// It borrows the origin's bytes, which do not really live for `'static`.
    object: Result<CodeObject<'static>>,
    _storage: Array<u8>,
}

impl Source {
    /// # Safety
    /// `bytes` stay as they are for as long as the source is used.
    pub unsafe fn borrowing(system: &System, bytes: &[u8]) -> Result<Self> {
        let memory = memory_of(system);
        Ok(Self {
            origin: Origin::new(memory, bytes, None)?,
            // SAFETY: the caller's promise.
            object: CodeObject::parse(unsafe { &*core::ptr::from_ref(bytes) }),
            _storage: Array::new(memory),
        })
    }

    /// Keeps a copy of `bytes`.
    pub fn copying(system: &System, bytes: &[u8]) -> Result<Self> {
        let mut storage = Array::new(memory_of(system));
        storage.extend(bytes)?;
        Self::owning(storage, None)
    }

    /// Reads a part of a file, or with `None` all of it, and leaves its position alone. The bytes
    /// are read and not mapped, so that a file that shrinks later cannot kill the process.
    pub fn reading(system: &System, file: i32, part: Option<(u64, u64)>) -> Result<Self> {
        let status = status_of(file).filter(|it| it.st_mode & libc::S_IFMT == libc::S_IFREG);
        let file_size = status.ok_or(Error::UnreadableFile)?.st_size as u64;
        let (offset, size) = part.unwrap_or((0, file_size));
        if offset.checked_add(size).is_none_or(|end| end > file_size) {
            return Err(Error::TruncatedCodeObject);
        }
        let mut storage: Array<u8> =
            Array::zeroed(memory_of(system), size.try_into().map_err(|_| Error::OutOfMemory)?)?;
        read_exactly(file, offset, &mut storage)?;
        Self::owning(storage, Some((file, offset)))
    }

    fn owning(storage: Array<u8>, file: Option<(i32, u64)>) -> Result<Self> {
        Ok(Self {
            origin: Origin::new(storage.source(), &storage, file)?,
            // SAFETY: the bytes are in a mapping that the source keeps and never changes.
            object: CodeObject::parse(unsafe { &*core::ptr::from_ref(&*storage) }),
            _storage: storage,
        })
    }

    /// The code object, or why the bytes are none.
    ///
    /// # Safety
    /// The source is not dropped while the object is in use.
    pub unsafe fn object<'a>(&self) -> Result<CodeObject<'a>> {
        self.object
    }

    /// A copy of its origin, for an executable to keep.
    pub fn origin(&self) -> Result<Origin> {
        let mut uri = Array::new(self.origin.uri.source());
        uri.extend(&self.origin.uri)?;
        Ok(Origin { bytes: self.origin.bytes.clone(), file: self.origin.file, uri })
    }
}

fn status_of(file: i32) -> Option<libc::stat> {
    let mut status = core::mem::MaybeUninit::uninit();
    // SAFETY: `fstat` fills the structure when it succeeds.
    unsafe { (libc::fstat(file, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
}

/// Asks the system even for no bytes, which shows whether the file is open for reading.
fn read_exactly(file: i32, mut offset: u64, mut buffer: &mut [u8]) -> Result<()> {
    loop {
        // SAFETY: the buffer is writable for its length.
        let count = unsafe {
            libc::pread(file, buffer.as_mut_ptr().cast(), buffer.len(), offset as libc::off_t)
        };
        match usize::try_from(count) {
            Ok(count) if count >= buffer.len() => return Ok(()),
            Ok(0) => return Err(Error::TruncatedCodeObject),
            Ok(count) => (buffer, offset) = (&mut buffer[count..], offset + count as u64),
            // SAFETY: the location of `errno` is always valid.
            Err(_) if unsafe { *libc::__errno_location() } == libc::EINTR => {}
            Err(_) => return Err(Error::UnreadableFile),
        }
    }
}

fn path_of(file: i32, buffer: &mut [u8]) -> Option<&[u8]> {
    status_of(file).filter(|status| status.st_nlink > 0)?;
    let mut link = heapless::Vec::<u8, 32>::new();
    write!(link, "/proc/self/fd/{file}\0").ok()?;
    // SAFETY: the link's name is a C string, and the buffer is writable for its length.
    let len =
        unsafe { libc::readlink(link.as_ptr().cast(), buffer.as_mut_ptr().cast(), buffer.len()) };
    buffer.get(..usize::try_from(len).ok()?)
}

fn write_file_uri(uri: &mut dyn Write, path: &[u8], offset: u64) -> fmt::Result {
    uri.write_str("file://")?;
    for &byte in path {
        if byte.is_ascii_alphanumeric() || b"/_.~-".contains(&byte) {
            uri.write_char(byte.into())?;
        } else {
            write!(uri, "%{byte:02X}")?;
        }
    }
    write!(uri, "#offset={offset}")
}
