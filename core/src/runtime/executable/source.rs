//! Where a code object's bytes come from, and the URI by which tools find them again.

use super::memory_of;
use crate::code_object::CodeObject;
use crate::runtime::memory::GrowableArray;
use crate::runtime::os;
use crate::runtime::part::Uncounted;
use crate::runtime::system::{Agent, System};
use crate::{Error, Result};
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
}

/// The bytes of a code object or a bundle, borrowed from C or owned.
pub struct Source {
    /// What parsing gave. It borrows `bytes`, with the lifetime erased.
    object: Result<CodeObject<'static>>,
    bytes: Uncounted<[u8]>,
    file: Option<i32>,
    /// The URI's part before the `#`, and the offset of the first byte if that part names a file.
    place: GrowableArray<u8>,
    file_offset: Option<u64>,
    _storage: GrowableArray<u8>,
}

impl Source {
    /// # Safety
    /// `bytes` stay as they are for as long as the source is used.
    pub unsafe fn borrowing(system: &System, bytes: &[u8]) -> Result<Self> {
        // SAFETY: the contract keeps the bytes.
        let (bytes, lasting) = unsafe { (Uncounted::new(bytes), &*core::ptr::from_ref(bytes)) };
        let (memory, object) = (memory_of(system), CodeObject::parse(lasting));
        let (mut place, _storage) = (GrowableArray::new(memory), GrowableArray::new(memory));
        write!(place, "memory://{}", os::get().process_id()).or(Err(Error::OutOfMemory))?;
        Ok(Self { object, bytes, file: None, place, file_offset: None, _storage })
    }

    /// Keeps a copy of `bytes`.
    pub fn copying(system: &System, bytes: &[u8]) -> Result<Self> {
        let mut storage = GrowableArray::new(memory_of(system));
        storage.extend(bytes)?;
        Self::owning(system, storage)
    }

    fn owning(system: &System, _storage: GrowableArray<u8>) -> Result<Self> {
        // SAFETY: the bytes are in a mapping that the source keeps and never changes.
        let source = unsafe { Self::borrowing(system, &_storage) }?;
        Ok(Self { _storage, ..source })
    }

    /// Reads a part of a file, or with `None` all of it, and leaves its position alone. The bytes
    /// are read and not mapped, so that a file that shrinks later cannot kill the process.
    pub fn reading(system: &System, file: i32, part: Option<(u64, u64)>) -> Result<Self> {
        let file_size = os::files().regular_size(file).ok_or(Error::UnreadableFile)?;
        let (offset, size) = part.unwrap_or((0, file_size));
        if offset.checked_add(size).is_none_or(|end| end > file_size) {
            return Err(Error::TruncatedCodeObject);
        }
        let (memory, size) = (memory_of(system), size.try_into().or(Err(Error::OutOfMemory))?);
        let mut storage: GrowableArray<u8> = GrowableArray::zeroed(memory, size)?;
        // SAFETY: the bytes are borrowed uniquely.
        let read = unsafe { os::files().transfer(file, Some(offset), &raw mut *storage, false) };
        let mut source = match read {
            Ok(()) => Self { file: Some(file), ..Self::owning(system, storage)? },
            Err(Error::EndOfFile) => return Err(Error::TruncatedCodeObject),
            Err(_) => return Err(Error::UnreadableFile),
        };
        let mut path = GrowableArray::zeroed(memory, MAX_PATH_BYTES)?;
        // A file without a path, such as one that has been deleted, keeps its memory URI.
        if let Some(len) = os::files().path(file, &mut path) {
            path.truncate(len);
            source.place.truncate(0);
            write_file_uri(&mut source.place, &path).or(Err(Error::OutOfMemory))?;
            source.file_offset = Some(offset);
        }
        Ok(source)
    }

    /// The code object, or why the bytes are none. A bundle has one only for an agent.
    ///
    /// # Safety
    /// The source is not dropped while the object is in use.
    pub unsafe fn object<'a>(&self, agent: Option<&Agent>) -> Result<CodeObject<'a>> {
        match (self.object, agent) {
            (Err(Error::NotACodeObject), Some(agent)) => {
                // SAFETY: the bytes last as long as the source, which outlives the object.
                agent.parse(unsafe { &*core::ptr::from_ref(&*self.bytes) })
            }
            (object, _) => object,
        }
    }

    /// Where `object`, which this source gave, came from.
    pub fn origin(&self, object: &CodeObject<'_>) -> Result<Origin> {
        let (start, size) = (object.bytes().as_ptr().expose_provenance(), object.bytes().len());
        let mut uri = GrowableArray::new(self.place.source());
        uri.extend(&self.place)?;
        match self.file_offset.map(|first| first + (start - self.bytes.as_ptr().addr()) as u64) {
            Some(offset) => write!(uri, "#offset={offset}&size={size}"),
            None => write!(uri, "#offset={start:#x}&size={size}"),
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
