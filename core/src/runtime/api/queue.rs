//! The runtime's calls for soft queues, intercept queues, and queues that C holds.

use crate::abi::HsaQueue;
use crate::atomic::Ordering::Relaxed;
use crate::host::Ref;
use crate::runtime::memory::Mapping;
use crate::runtime::queue::{Queue, QueueOptions, SoftConsumer};
use crate::runtime::{Runtime, Signal};
use crate::{Error, Result, Slot};
use core::ptr::NonNull;

impl Runtime {
    /// Creates a soft queue, and its consumer. Ids count up from 0x8000_0000.
    ///
    /// ```
    /// use aqlite_os_linux::abi::{AgentDispatch, PacketKind};
    /// use aqlite_os_linux::{QueueOptions, Runtime, Wait};
    ///
    /// let runtime = Runtime::new()?;
    /// let (queue, mut consumer) = runtime.soft_queue(&QueueOptions::new(), &runtime.signal(-1)?)?;
    /// // SAFETY: the consumer below follows no address.
    /// unsafe { queue.submit(&[AgentDispatch::new(7, [1, 2, 3, 4]).into()]) }?;
    /// let packet = consumer.pop(Wait::FOREVER)?;
    /// assert!(matches!(packet.kind(), PacketKind::AgentDispatch(call) if call.function == 7));
    /// # Ok::<(), aqlite_os_linux::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidSize`] unless the size is a power of two up to
    /// [`Config::max_queue_size`](crate::runtime::Config::max_queue_size).
    /// [`Error::TooManyQueues`], [`Error::TooManyRingBytes`] or [`Error::OutOfMemory`] if there is
    /// no room, and [`Error::InvalidSignal`] if the doorbell is another runtime's.
    pub fn soft_queue(
        &self,
        options: &QueueOptions,
        doorbell: &Signal,
    ) -> Result<(Queue, SoftConsumer)> {
        let slots = self.parts.queues.check_size(options.size, 1)?;
        let memory = Mapping::new(self.config().memory, slots * size_of::<Slot>())?;
        // SAFETY: the mapping is large enough, and lives as long as the queue.
        let queue = unsafe {
            self.parts.queues.create_soft(options, doorbell, memory.base(), Some(memory))
        }?;
        let consumer = queue.take_consumer()?;
        Ok((queue, consumer))
    }

    /// Creates a soft queue whose ring is the caller's memory, aligned to 256 bytes.
    ///
    /// # Errors
    /// As for [`Runtime::soft_queue`], and [`Error::InvalidArgument`] if the ring is misaligned.
    ///
    /// # Safety
    /// `ring` has 64 bytes for each packet, and is used only as this queue's ring until every
    /// handle and the consumer are gone.
    pub unsafe fn soft_queue_in(
        &self,
        options: &QueueOptions,
        doorbell: &Signal,
        ring: NonNull<u8>,
    ) -> Result<Queue> {
        self.parts.queues.check_size(options.size, 1)?;
        // SAFETY: the caller gives the ring for as long as the queue lives.
        unsafe { self.parts.queues.create_soft(options, doorbell, ring, None) }
    }

    /// Puts an intercept queue of the same size in front of `wrapped`, a queue of any kind with
    /// room for at least four packets. Priority, CU mask, profiling and errors pass through.
    ///
    /// The error callback of `wrapped` is removed, so set one on the result.
    ///
    /// ```
    /// use aqlite_os_linux::{Grid, Runtime};
    /// use std::sync::atomic::{AtomicU64, Ordering};
    ///
    /// static SEEN: AtomicU64 = AtomicU64::new(0);
    /// let runtime = Runtime::new()?;
    /// let queue = runtime.intercept(runtime.queue()?)?;
    /// queue.observe(|_packet, _index| _ = SEEN.fetch_add(1, Ordering::Relaxed))?;
    /// queue.run(Grid::SINGLE, |_| ())?;
    /// assert_eq!(SEEN.load(Ordering::Relaxed), 1);
    /// # Ok::<(), aqlite_os_linux::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::AlreadyClaimed`] unless `wrapped` is the only handle to its queue,
    /// [`Error::InvalidQueue`] if it is another runtime's, and [`Error::InvalidSize`] if it is too
    /// small. [`Error::TooManyQueues`], [`Error::TooManyRingBytes`], [`Error::OutOfMemory`] or
    /// [`Error::NoThread`] if a resource is lacking. The handle is then dropped, which closes the
    /// queue if it was the last.
    pub fn intercept(&self, wrapped: Queue) -> Result<Queue> {
        self.parts.queues.intercept(wrapped)
    }

    /// Another handle to the queue at this address.
    ///
    /// # Errors
    /// [`Error::InvalidQueue`] if the address is made up, or its queue has been destroyed.
    ///
    /// # Safety
    /// Nobody is passing the queue to [`Runtime::intercept`] at the same time.
    pub unsafe fn queue_from_raw(&self, queue: *const HsaQueue) -> Result<Queue> {
        let entry = self.parts.queues.find(queue).ok_or(Error::InvalidQueue)?;
        entry.handles.fetch_add(1, Relaxed);
        Ok(Queue::new(entry))
    }

    /// Ends what [`Queue::into_raw`] began: closes the queue, removes its error callback, and
    /// returns how many packets did not run. A GPU's cooperative queue is shared, and closes only
    /// with its last handle.
    ///
    /// # Errors
    /// [`Error::InvalidQueue`] if the address is made up, or its queue has been destroyed.
    ///
    /// # Safety
    /// If `queue` is a live queue's address, it ends one call of [`Queue::into_raw`].
    pub unsafe fn destroy_queue(&self, queue: *const HsaQueue) -> Result<u64> {
        let table = &self.parts.queues;
        let entry = table.find(queue).ok_or(Error::InvalidQueue)?;
        let is_shared = entry.innermost().backend.is_shared(entry.innermost());
        if !is_shared && !Ref::withdraw(&entry) {
            return Err(Error::InvalidQueue);
        }
        // SAFETY: `into_raw` left a reference and its handle counted, and this call ends that.
        let queue = Queue::new(table.keep(unsafe { table.slab.ref_from_index(entry.index) }));
        if !is_shared {
            entry.close(Error::Closed);
        }
        entry.replace_error_handler(None);
        drop(queue);
        let (not_run, index) = (entry.backend.not_run(&entry), entry.index);
        let is_visited = entry.wrapped.is_some() && !is_shared && !entry.is_calling();
        drop(entry);
        if is_visited {
            table.wait_out_visits(index);
        }
        Ok(not_run)
    }
}
