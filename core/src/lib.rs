//! The queueing heart of an HSA runtime, with no heap and no OS.
//!
//! A producer writes 64-byte packets into a ring in shared memory, an agent runs them, and signals
//! say when they are done. AMD's GPUs take their work in this format, which the HSA standard
//! defines.
//!
//! Without features this crate is the *engine*: bounded state machines over storage that you
//! supply. The engine neither allocates nor starts a thread, and each machine has a step that never
//! sleeps.
//!
//! - [`abi`]: packets, `amd_signal_t` and `amd_queue_t`, byte for byte.
//! - [`Ring`], with its [`Producer`]s and [`Consumer`], and [`Queue`], which adds a doorbell
//!   signal and a fault.
//! - [`Signal`], its waits, and [`Handlers`].
//! - [`Processor`], which runs a queue on an [`Agent`].
//! - [`InterceptQueue`], which lets [`Interceptor`]s watch or rewrite packets on their way.
//! - [`Platform`]: all that is asked of the machine.
//!
//! Items that this documentation does not show serve aqlite's own crates, and are outside the
//! compatibility promise.
//!
//! ```
//! use aqlite_core::abi::{Grid, KernelDispatch, KernelObject};
//! use aqlite_core::*;
//!
//! struct OneCore;
//! // SAFETY: there is one thread.
//! unsafe impl Platform for OneCore {
//!     fn now(&self) -> u64 { 0 }
//!     fn thread_id(&self) -> usize { 1 }
//! }
//!
//! struct ItemCounter(usize);
//! impl Agent for ItemCounter {
//!     fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch> {
//!         self.0 += dispatch.workgroups().map(|group| group.x().len()).sum::<usize>();
//!         Ok(Launch::Finished)
//!     }
//! }
//!
//! static HUB: Hub = Hub::new(&OneCore);
//! static SIGNALS: [Signal; 3] = [const { Signal::new(&HUB, 0) }; 3];
//! static STORAGE: RingStorage<8> = RingStorage::new();
//!
//! let [doorbell, status, done] = &SIGNALS;
//! let (queue, consumer) = Queue::new(&STORAGE, QueueSetup::new(doorbell, status))?;
//! done.store(1, Order::Relaxed);
//! let packet = KernelDispatch::new(KernelObject(1), Grid::new_1d(100, 64));
//! // SAFETY: this agent follows no address in the packet.
//! unsafe { queue.try_submit(&[packet.completion(done.handle()).into()]) }?;
//!
//! let mut processor = Processor::new(consumer, Rules::new(0));
//! let mut agent = ItemCounter(0);
//! while processor.serve(&queue, &SIGNALS, &mut agent).advanced() {}
//! assert_eq!((agent.0, done.load(Order::Acquire)), (100, 0));
//! # Ok::<(), Error>(())
//! ```
//!
//! # Features
//!
//! | Feature | What it adds |
//! |---|---|
//! | `runtime` | The module `runtime`: tables of signals and queues, agents, memory and copies |
//! | `cpu-agent` | With `runtime`, kernels and scopes on the machine's cores |
//! | `stream` | The module `stream`, and with `runtime` also `runtime::stream` |
//! | `sampling` | The module `sampling`, and with `runtime` also `runtime::sampling` |
//! | `code-object` | The module `code_object`, and with `runtime` also `runtime::executable` |
//! | `kfd` | `runtime::kfd`, which makes AMD GPUs agents |
//! | `selftest` | `runtime::selftest`, a test of every agent |
//! | `probe` | Lets the `aqlite` command look into the runtime |
//! | `async` | Futures and wakers on signals |
//! | `log` | Messages about faults |
//! | `link`, `amdgpu`, `dump`, `self-check` | The module of that name |
#![no_std]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(loom), deny(clippy::missing_errors_doc))]
#![deny(unsafe_code)]
// What only one feature uses is unused without it. The build that has them all finds dead code.
#![cfg_attr(not(all(feature = "kfd", feature = "probe", feature = "stream")), allow(dead_code))]

pub mod abi;
#[cfg(feature = "amdgpu")]
pub mod amdgpu;
pub mod atomic;
#[cfg(feature = "code-object")]
pub mod code_object;
#[cfg(feature = "dump")]
pub mod dump;
mod error;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod host;
mod intercept;
#[cfg(feature = "link")]
pub mod link;
pub mod log;
mod platform;
mod processor;
mod queue;
mod ring;
#[cfg(feature = "runtime")]
#[allow(unsafe_code)]
pub mod runtime;
#[cfg(loom)]
#[allow(unsafe_code)]
#[path = "../../tests/loom/runtime.rs"]
pub mod runtime;
#[cfg(feature = "sampling")]
pub mod sampling;
#[cfg(feature = "self-check")]
pub mod self_check;
mod signal;
#[cfg(feature = "stream")]
pub mod stream;
#[doc(hidden)]
pub mod sync;
#[cfg(any(feature = "stream", feature = "host", feature = "amdgpu"))]
#[allow(unsafe_code)]
pub mod transfer;
mod wait;

pub use error::{Error, Result};
pub use intercept::{
    InterceptParts, InterceptQueue, Interceptor, InterceptorId, Observer, Stage, Writer,
};
pub use platform::*;
pub use processor::{
    Agent, Bounds, Checked, Dispatch, Launch, PacketSource, Processor, Rules, SignalAccess, Step,
};
pub use queue::{Queue, QueueSetup};
pub use ring::{
    Consumer, Doorbell, MmioDoorbell, NoDoorbell, Producer, Reservation, Ring, RingStorage,
    SingleProducer, Slot,
};
pub use signal::*;
pub use wait::Wait;
