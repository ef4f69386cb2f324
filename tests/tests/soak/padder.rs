//! An interceptor that puts numbered dispatches before some packets, more than the ring holds.

use aqlite_os_linux::abi::{KernelDispatch, KernelObject, Packet, PacketKind};
use aqlite_os_linux::*;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// In the `reserved2` of padding. Below it are the padded packet's number, and the padding's own.
const PADDING: u64 = 1 << 63;

#[derive(Default)]
pub struct Counts {
    /// Packets that the interceptor has been given, padding aside.
    pub seen: AtomicU64,
    pub written: AtomicU64,
    pub ran: AtomicU64,
}

/// It has a kernel of its own, so it must outlive the padding that it writes.
pub struct Padder<'a> {
    runtime: &'a Runtime,
    kernel: KernelObject,
    pub counts: Arc<Counts>,
}

unsafe extern "C" fn check(group: &mut Workgroup<'_>, counts: *mut c_void) {
    let (ran, numbers) = (unsafe { &(*counts.cast::<Counts>()).ran }, group.packet().reserved2);
    let before = ran.fetch_add(1, Relaxed);
    assert_eq!(before as u32, numbers as u32, "padding is lost, repeated or out of order");
    if let Some(padded) = unsafe { group.arguments::<AtomicU64>().as_ref() } {
        let number = (numbers - PADDING) >> 32;
        assert_eq!(padded.load(Relaxed), number, "a packet is lost, repeated or out of order");
    }
}

impl<'a> Padder<'a> {
    pub fn new(runtime: &'a Runtime) -> Self {
        let counts = Arc::new(Counts::default());
        let kernel = runtime.register_kernel(check, Arc::as_ptr(&counts).cast_mut().cast());
        Self { runtime, kernel: kernel.unwrap(), counts }
    }

    /// Puts `length` dispatches before the first packet, and before one in `period` after it.
    /// Where that packet runs `counting`, they check that it is the next of its kind.
    pub fn attach(
        &self,
        queue: &Queue,
        counting: KernelObject,
        (length, period): (u64, u64),
    ) -> Result<InterceptorId> {
        let (counts, kernel) = (self.counts.clone(), self.kernel);
        let pad = move |packet: &Packet, writer: &mut Writer| {
            let mut padding = KernelDispatch::new(kernel, Grid::SINGLE).ordered();
            match packet.kind() {
                // Stacked padders add up rather than multiply.
                PacketKind::KernelDispatch(it) if it.reserved2 & PADDING != 0 => return,
                PacketKind::KernelDispatch(it) if it.kernel_object == counting => {
                    padding.kernarg_address = it.kernarg_address;
                    padding.reserved2 = it.reserved2 << 32;
                }
                _ => {}
            }
            if counts.seen.fetch_add(1, Relaxed) % period == 0 {
                let (first, mark) = (counts.written.fetch_add(length, Relaxed), padding.reserved2);
                let numbered = |number: u64| {
                    padding.reserved2 = PADDING | mark | u64::from(number as u32);
                    Packet::from(padding)
                };
                writer.write(&(first..first + length).map(numbered).collect::<Vec<_>>()).unwrap();
            }
        };
        let intercept = move |packets: &[Packet], writer: &mut Writer| {
            // Only padding comes in batches.
            pad(&packets[0], writer);
            writer.write(packets).unwrap();
        };
        unsafe { queue.attach(intercept) }
    }

    /// How much of its padding has not run.
    pub fn outstanding(&self) -> u64 {
        self.counts.written.load(Relaxed) - self.counts.ran.load(Relaxed)
    }
}

impl Drop for Padder<'_> {
    fn drop(&mut self) {
        self.runtime.unregister_kernel(self.kernel).unwrap();
    }
}
