//! Where a code object's bytes come from, and the URI by which tools find them again.

use super::memory_of;
use crate::memory::{GrowableArray, Memory};
use crate::sys::{code_file, host};
use crate::system::System;
use aqlite_core::code_object::CodeObject;
use aqlite_core::{Error, Result};
use core::fmt::{self, Write};
use core::ops::Range;

const MAX_PATH_BYTES: usize = 4096;

/// The place that a code object was read from.
pub struct Origin {
    /// The address and size of its bytes in the host's memory.
    pub bytes: Range<usize>,
    /// The descriptor of its file, if it has one.
    pub file: Option<i32>,
    uri: GrowableArray<u8>,
}

impl Origin {
    /// `file://PATH#offset=N&size=N` or `memory://PID#offset=N&size=N`.
    pub fn uri(&self) -> &[u8] {
        &self.uri
    }

    /// A file without a path, such as one that has been deleted, gets a memory URI.
    fn new(memory: &'static dyn Memory, bytes: &[u8], file: Option<(i32, u64)>) -> Result<Self> {
        let start = bytes.as_ptr().expose_provenance();
        let mut uri = GrowableArray::new(memory);
        let mut path =
            GrowableArray::zeroed(memory, if file.is_some() { MAX_PATH_BYTES } else { 0 })?;
        let place =
            file.and_then(|(file, offset)| Some((code_file::path(file, &mut path)?, offset)));
        match place {
            Some((len, offset)) => {
                write_file_uri(&mut uri, path.get(..len).unwrap_or(&path), offset)
            }
            None => write!(uri, "memory://{}#offset={start:#x}", host::process_id()),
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
    _storage: GrowableArray<u8>,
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
            _storage: GrowableArray::new(memory),
        })
    }

    /// Keeps a copy of `bytes`.
    pub fn copying(system: &System, bytes: &[u8]) -> Result<Self> {
        let mut storage = GrowableArray::new(memory_of(system));
        storage.extend(bytes)?;
        Self::owning(storage, None)
    }

    /// Reads a part of a file, or with `None` all of it, and leaves its position alone. The bytes
    /// are read and not mapped, so that a file that shrinks later cannot kill the process.
    pub fn reading(system: &System, file: i32, part: Option<(u64, u64)>) -> Result<Self> {
        let file_size = code_file::size(file)?;
        let (offset, size) = part.unwrap_or((0, file_size));
        if offset.checked_add(size).is_none_or(|end| end > file_size) {
            return Err(Error::TruncatedCodeObject);
        }
        let mut storage: GrowableArray<u8> = GrowableArray::zeroed(
            memory_of(system),
            size.try_into().map_err(|_| Error::OutOfMemory)?,
        )?;
        code_file::read_exactly(file, offset, &mut storage)?;
        Self::owning(storage, Some((file, offset)))
    }

    fn owning(storage: GrowableArray<u8>, file: Option<(i32, u64)>) -> Result<Self> {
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
        let mut uri = GrowableArray::new(self.origin.uri.source());
        uri.extend(&self.origin.uri)?;
        Ok(Origin { bytes: self.origin.bytes.clone(), file: self.origin.file, uri })
    }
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
