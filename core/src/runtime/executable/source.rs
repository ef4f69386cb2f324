//! Where a code object's bytes come from, and the URI by which tools find them again.

use super::memory_of;
use crate::code_object::CodeObject;
use crate::runtime::memory::GrowableArray;
use crate::runtime::os;
use crate::runtime::system::{Agent, System};
use crate::{Error, Result};
use core::fmt::{self, Write};
use core::ops::Range;
use core::ptr::NonNull;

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
}

/// The bytes of a code object or a bundle, borrowed from C or owned.
pub struct Source {
    /// What parsing gave. It borrows `bytes`, and is lent only for as long as those are there.
    object: Result<CodeObject<'static>>,
    bytes: NonNull<[u8]>,
    file: Option<i32>,
    /// The URI's part before the `#`, and the offset that stands for the first byte.
    place: GrowableArray<u8>,
    offset: Offset,
    _storage: GrowableArray<u8>,
}

// SAFETY: the bytes never change, so any thread may read them.
unsafe impl Send for Source {}

#[derive(Clone, Copy)]
enum Offset {
    InFile(u64),
    InMemory,
}

impl Source {
    /// # Safety
    /// `bytes` stay as they are for as long as the source is used.
    pub unsafe fn borrowing(system: &System, bytes: &[u8]) -> Result<Self> {
        // SAFETY: the two contracts are the same.
        unsafe { Self::new(bytes.into(), None, GrowableArray::new(memory_of(system))) }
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
        let file_size = os::files().regular_size(file).ok_or(Error::UnreadableFile)?;
        let (offset, size) = part.unwrap_or((0, file_size));
        if offset.checked_add(size).is_none_or(|end| end > file_size) {
            return Err(Error::TruncatedCodeObject);
        }
        let mut storage: GrowableArray<u8> = GrowableArray::zeroed(
            memory_of(system),
            size.try_into().map_err(|_| Error::OutOfMemory)?,
        )?;
        // SAFETY: the bytes are borrowed uniquely.
        match unsafe { os::files().transfer(file, Some(offset), &raw mut *storage, false) } {
            Ok(()) => Self::owning(storage, Some((file, offset))),
            Err(Error::EndOfFile) => Err(Error::TruncatedCodeObject),
            Err(_) => Err(Error::UnreadableFile),
        }
    }

    fn owning(storage: GrowableArray<u8>, file: Option<(i32, u64)>) -> Result<Self> {
        // SAFETY: the bytes are in a mapping that the source keeps and never changes.
        unsafe { Self::new(NonNull::from(&*storage), file, storage) }
    }

    /// A file without a path, such as one that has been deleted, gets a memory URI.
    ///
    /// # Safety
    /// `bytes` stay as they are for as long as the source is used.
    unsafe fn new(
        bytes: NonNull<[u8]>,
        file: Option<(i32, u64)>,
        _storage: GrowableArray<u8>,
    ) -> Result<Self> {
        let (mut place, mut offset) = (GrowableArray::new(_storage.source()), Offset::InMemory);
        let room = if file.is_some() { MAX_PATH_BYTES } else { 0 };
        let mut path = GrowableArray::zeroed(_storage.source(), room)?;
        match file.and_then(|(file, start)| Some((os::files().path(file, &mut path)?, start))) {
            Some((len, start)) => {
                offset = Offset::InFile(start);
                write_file_uri(&mut place, path.get(..len).unwrap_or(&path))
            }
            None => write!(place, "memory://{}", os::get().process_id()),
        }
        .map_err(|_| Error::OutOfMemory)?;
        // SAFETY: the contract keeps the bytes for as long as the source lends the object.
        let object = CodeObject::parse(unsafe { bytes.as_ref() });
        Ok(Self { object, bytes, file: file.map(|(file, _)| file), place, offset, _storage })
    }

    /// The code object, or why the bytes are none. A bundle has one only for an agent.
    ///
    /// # Safety
    /// The source is not dropped while the object is in use.
    pub unsafe fn object<'a>(&self, agent: Option<&Agent>) -> Result<CodeObject<'a>> {
        match (self.object, agent) {
            (Err(Error::NotACodeObject), Some(agent)) => {
                // SAFETY: the bytes last as long as the source, which outlives the object.
                agent.parse(unsafe { self.bytes.as_ref() })
            }
            (object, _) => object,
        }
    }

    /// Where `object`, which this source gave, came from.
    pub fn origin(&self, object: &CodeObject<'_>) -> Result<Origin> {
        let (start, size) = (object.bytes().as_ptr().expose_provenance(), object.bytes().len());
        let mut uri = GrowableArray::new(self.place.source());
        uri.extend(&self.place)?;
        match self.offset {
            Offset::InFile(first) => {
                let offset = first + (start - self.bytes.addr().get()) as u64;
                write!(uri, "#offset={offset}&size={size}")
            }
            Offset::InMemory => write!(uri, "#offset={start:#x}&size={size}"),
        }
        .map_err(|_| Error::OutOfMemory)?;
        Ok(Origin { bytes: start..start + size, file: self.file, uri })
    }
}

fn write_file_uri(uri: &mut dyn Write, path: &[u8]) -> fmt::Result {
    uri.write_str("file://")?;
    for &byte in path {
        if byte.is_ascii_alphanumeric() || b"/_.~-".contains(&byte) {
            uri.write_char(byte.into())?;
        } else {
            write!(uri, "%{byte:02X}")?;
        }
    }
    Ok(())
}
