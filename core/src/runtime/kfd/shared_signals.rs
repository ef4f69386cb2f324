//! The runtime's signals, as GPUs see them.
//!
//! The slab is pinned in pieces that double in size, as far as it is in use, and each signal gets
//! the mailbox of one of 64 events. So the driver's limit of 4,095 events never limits signals.

use super::allocation::Allocation;
use super::driver;
use super::event::{self, Event};
use super::gpus::Gpus;
use super::uapi;
use crate::amdgpu::{INTERRUPT_LINES as LINES, PAGE_BYTES};
use crate::runtime::os::PLATFORM;
use crate::sync::Mutex;
use crate::{Error, Result, Signal};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use heapless::Vec;

const FIRST_PIECE_BYTES: usize = 64 << 10;

pub(super) struct SharedSignals {
    /// The event of each line, or 0. Relaxed: a line is wanted only after its signal was made.
    event_ids: [AtomicU32; LINES],
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// Enough for the largest slab.
    pieces: Vec<Allocation, 24>,
    pinned_bytes: usize,
    events: Vec<Event, LINES>,
}

impl SharedSignals {
    pub fn new() -> Self {
        Self { event_ids: [const { AtomicU32::new(0) }; LINES], held: Mutex::new(Held::default()) }
    }

    /// The event that the signals on `line` fire, or 0 if none does yet.
    pub fn event_id(&self, line: usize) -> u32 {
        self.event_ids[line % LINES].load(Relaxed)
    }

    /// Lets every GPU reach signal `index` and, with `interrupts`, wake those that wait on it.
    pub fn share(&self, gpus: &Gpus, index: u32, signal: &Signal, interrupts: bool) -> Result<()> {
        let (index, slab) = (index as usize, gpus.signals.memory());
        let mut held = self.held.lock(PLATFORM);
        while held.pinned_bytes <= index * size_of::<Signal>() {
            let start = slab.start + held.pinned_bytes;
            let rest = (slab.end - start).next_multiple_of(PAGE_BYTES);
            let len = held.pinned_bytes.max(FIRST_PIECE_BYTES).min(rest);
            if gpus.config.memory.is_mapped() {
                // Otherwise each fork would stop every queue, until the driver had the pages again.
                driver::os().keep_from_children(start, len).map_err(|_| Error::OutOfMemory)?;
            }
            held.pieces.push(gpus.pin_in_place(start, len)?).map_err(|_| Error::TooManySignals)?;
            held.pinned_bytes += len;
        }
        if interrupts && !gpus.settings.interrupts {
            signal.mark_polled();
        } else if interrupts {
            if self.event_id(index) == 0 {
                let event = Event::new(uapi::KFD_IOC_EVENT_SIGNAL)?;
                self.event_ids[index % LINES].store(event.id(), Relaxed);
                let _ = held.events.push(event);
            }
            event::set_mailbox(event::abi_of(signal), self.event_id(index));
        }
        Ok(())
    }
}
