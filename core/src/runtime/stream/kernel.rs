//! What a stream knows of a kernel. Only AMDGPU kernels describe themselves.

use super::Launch;
use super::slot::OpenStream;
use crate::abi::KernelObject;
use crate::{Error, Result};

/// What an agent knows of a kernel. It is looked up once for each launch.
#[derive(Clone, Copy, Default)]
pub(super) struct KernelInfo {
    /// The least size of its argument block, hidden arguments included.
    pub kernarg_bytes: u32,
    pub kernarg_alignment: u32,
    pub group_bytes: u32,
    pub private_bytes: u32,
    /// Whether it writes to the print buffer even if the launch does not ask for one.
    pub prints: bool,
    /// A kernel that must run once before it, and the one word that is its argument.
    pub prologue: Option<(KernelObject, u32)>,
    /// The kernel in its executable, which whoever launches it keeps loaded.
    #[cfg(feature = "kfd")]
    pub loaded: Option<crate::runtime::catalogue::Kernel<'static>>,
}

impl OpenStream {
    /// Looks a kernel up for a launch, and refuses a cooperative grid that a GPU cannot hold.
    #[inline]
    pub fn kernel_info(&self, _kernel: KernelObject, _launch: &Launch<'_>) -> Result<KernelInfo> {
        #[cfg(feature = "kfd")]
        if let Some(gpu) = &self.gpu {
            return gpu.kernel_info(self.queue.entry.innermost(), _kernel, _launch);
        }
        Ok(KernelInfo::default())
    }

    /// Turns a print buffer into text. A native kernel's starts with two words, the bytes used and
    /// the capacity.
    pub fn print(
        &self,
        _kernel: &KernelInfo,
        buffer: &[u8],
        output: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        #[cfg(feature = "kfd")]
        if self.gpu.is_some() {
            let Some(kernel) = _kernel.loaded else { return Ok(()) };
            return kernel.decode_printf(buffer, &mut |_, text| output(text)).map(drop);
        }
        let (used, rest) = buffer.split_first_chunk().ok_or(Error::MalformedPrintf)?;
        let text = rest.get(4..).and_then(|text| text.get(..u32::from_ne_bytes(*used) as usize));
        text.map(output).ok_or(Error::MalformedPrintf)
    }
}
