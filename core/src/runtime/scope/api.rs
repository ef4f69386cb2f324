//! The call on a [`Runtime`] that tasks need.

use super::Buffer;
use crate::Result;
use crate::runtime::Runtime;
use zerocopy::FromZeros;

impl Runtime {
    /// A buffer of `len` zeros.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) if the runtime's memory has no room for
    /// it.
    pub fn buffer<T: FromZeros + Copy>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::new(self.config().memory, len)
    }
}
