//! The side that sends dispatches and collects their completions.

use super::layout::{self, KernelEntry, MAX_ARGUMENT_BYTES, Name, Outcome, request};
use super::region::Region;
use super::{Completion, Request, Session, Transport, Window};
use crate::abi::KernelObject;
use crate::atomic::AtomicU32;
use crate::{Error, Result, Rules, Wait};
use core::time::Duration;
use zerocopy::{IntoBytes, transmute};

/// A kernel that the server offers.
#[derive(Clone, Copy, Debug)]
pub struct RemoteKernel {
    /// What a dispatch packet calls it.
    pub object: KernelObject,
    /// The size of its arguments.
    pub argument_bytes: u32,
    name: Name,
}

impl RemoteKernel {
    /// The name, as the server wrote it. [`Text`](crate::log::Text) shows it safely.
    pub fn name(&self) -> &[u8] {
        layout::decode_name(&self.name)
    }
}

/// One session with a server. Requests run and complete in order, and a failure ends only its own.
///
/// Once a call has ended with [`Error::PeerLost`], so does every later one. Attach again.
pub struct Client<'a> {
    pub(crate) session: Session<'a>,
    /// Counts of this session's requests.
    submitted: u32,
    pub(crate) collected: u32,
    is_lost: bool,
}

impl<'a> Client<'a> {
    /// Begins a session with the server of `region`. It waits for one to start if the region is
    /// zeroed, and for a kernel of the last session to end.
    ///
    /// # Errors
    /// [`Error::NotALink`], [`Error::LinkVersion`] or [`Error::LinkSize`] if the region has a wrong
    /// magic, version or size. [`Error::Timeout`] if no server has answered by the end of `wait`, and
    /// [`Error::PeerLost`] if it goes meanwhile.
    pub fn attach(
        region: &'a [AtomicU32],
        transport: &'a dyn Transport,
        wait: impl Into<Wait>,
    ) -> Result<Self> {
        let session = Session::begin(Region { words: region, transport }, wait.into())?;
        Ok(Self { session, submitted: 0, collected: 0, is_lost: false })
    }

    /// The agent's name, as the server wrote it.
    pub fn name(&self) -> &[u8] {
        layout::decode_name(&self.session.descriptor.name)
    }

    /// The dispatches that the server accepts.
    pub fn rules(&self) -> Rules {
        let mut rules = Rules::new(self.session.descriptor.max_group_bytes);
        rules.max_workgroup_size = self.session.descriptor.max_workgroup_size.into();
        rules
    }

    /// The memory for kernels' data, which the client divides as it likes.
    pub fn window(&self) -> Window<'a> {
        Window::new(self.session.endpoint.region, &self.session.descriptor)
    }

    /// How many kernels the server offers. Their kernel objects count from 1.
    pub fn kernel_count(&self) -> u32 {
        self.session.descriptor.kernel_count
    }

    /// Every kernel that the server offers.
    pub fn kernels(&self) -> impl Iterator<Item = RemoteKernel> {
        (1..=self.session.descriptor.kernel_count)
            .filter_map(|n| self.kernel_of(KernelObject(n.into())).ok())
    }

    /// The kernel of this name.
    ///
    /// # Errors
    /// [`Error::UnknownSymbol`] if the server offers none.
    pub fn kernel(&self, name: impl AsRef<[u8]>) -> Result<RemoteKernel> {
        self.kernels().find(|kernel| kernel.name() == name.as_ref()).ok_or(Error::UnknownSymbol)
    }

    /// The kernel that a packet names.
    ///
    /// # Errors
    /// [`Error::InvalidKernel`] if the server offers none, or if no request can hold its arguments.
    pub fn kernel_of(&self, object: KernelObject) -> Result<RemoteKernel> {
        let (index, mut words): (u64, [u32; 16]) = (object.0.wrapping_sub(1), [0; _]);
        if index >= self.session.descriptor.kernel_count.into() {
            return Err(Error::InvalidKernel);
        }
        self.session
            .endpoint
            .region
            .read(self.session.descriptor.kernel_at(index as u32), &mut words);
        let KernelEntry { argument_bytes, name } = transmute!(words);
        let fits = argument_bytes as usize <= self.session.descriptor.argument_capacity();
        fits.then_some(RemoteKernel { object, argument_bytes, name }).ok_or(Error::InvalidKernel)
    }

    /// Sets how long a wait may stay awake. A lost server is noticed that much later. Default: 20 µs.
    pub fn set_spin(&mut self, spin: Duration) {
        self.session.endpoint.set_spin(spin);
    }

    /// The most requests that can be pending.
    pub fn slots(&self) -> u32 {
        self.session.descriptor.slot_count
    }

    /// The requests whose completions have not been collected.
    #[inline]
    pub fn pending(&self) -> u32 {
        self.submitted.wrapping_sub(self.collected)
    }

    /// Sends all of `requests` behind one notification, or none.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] until enough completions have been collected, [`Error::InvalidSize`] if
    /// the slots can never hold the batch, [`Error::ArgumentsTooLarge`] if a slot cannot hold a
    /// request's arguments, and [`Error::PeerLost`] if the session has ended.
    #[inline]
    pub fn try_submit(&mut self, requests: &[Request<'_>]) -> Result<()> {
        let (region, slots) = (self.session.endpoint.region, self.session.descriptor.slot_count);
        // The slots may be a later client's by now.
        if !self.is_in_session() {
            return Err(self.lose());
        } else if requests
            .iter()
            .any(|it| it.arguments.len() > self.session.descriptor.argument_capacity())
        {
            return Err(Error::ArgumentsTooLarge);
        } else if requests.len() > slots as usize {
            return Err(Error::InvalidSize);
        } else if requests.len() > (slots - self.pending()) as usize {
            return Err(Error::WouldBlock);
        }
        for Request { packet, arguments, flags } in requests {
            let slot = self.session.descriptor.request_at(self.submitted);
            if !arguments.is_empty() {
                let mut words: [u32; MAX_ARGUMENT_BYTES / 4] = [0; _];
                words.as_mut_bytes()[..arguments.len()].copy_from_slice(arguments);
                region.write(slot + request::ARGUMENTS, &words[..arguments.len().div_ceil(4)]);
            }
            let mut words: [u32; 16] = transmute!(*packet);
            words[request::FLAGS_WORD] = flags | arguments.len() as u32;
            region.write(slot, &words[..request::SEQUENCE / 4]);
            self.submitted = self.submitted.wrapping_add(1);
            region.release(slot + request::SEQUENCE, self.submitted);
        }
        self.session.endpoint.wake_peer();
        Ok(())
    }

    /// Cancels the pending request that has `older` pending before it, if there is one. Unless the
    /// server has begun it, it completes with [`Error::Cancelled`].
    pub fn cancel(&mut self, older: u32) {
        if older < self.pending() && self.is_in_session() {
            let slot = self.session.descriptor.request_at(self.collected.wrapping_add(older));
            let (region, flags) = (self.session.endpoint.region, slot + 4 * request::FLAGS_WORD);
            region.release(flags, region.acquire(flags) | request::CANCELLED);
        }
    }

    /// Collects the oldest pending request's completion, if it has come. It makes no system call.
    #[inline]
    pub fn poll(&mut self) -> Option<Completion> {
        let (region, slot) =
            (self.session.endpoint.region, self.session.descriptor.completion_at(self.collected));
        let sequence = self.collected.wrapping_add(1);
        if self.pending() == 0 || region.acquire(slot + layout::COMPLETION_SEQUENCE) != sequence {
            return None;
        }
        let mut words: [u32; 7] = [0; _];
        region.read(slot, &mut words);
        let Outcome { result, start, end, status } = transmute!(words);
        // Another session's completion may have the same number.
        self.is_in_session().then(|| {
            self.collected = sequence;
            Completion {
                result: layout::cause_of(status).map_or(Ok(result), Err),
                times: start..end,
            }
        })
    }

    /// Waits for the oldest pending request's completion, and collects it.
    ///
    /// # Errors
    /// Those of [`Client::wait_for`]. A request's own failure is in its completion.
    #[inline]
    pub fn wait(&mut self, wait: impl Into<Wait>) -> Result<Completion> {
        if let Some(completion) = self.poll() {
            return Ok(completion);
        }
        self.wait_for(1, wait)?;
        self.poll().ok_or_else(|| self.lose())
    }

    /// Waits until the oldest `count` pending requests have completed, for [`Client::poll`] to
    /// collect. That is faster than a wait for each, which reads the line that the server writes next.
    ///
    /// # Errors
    /// [`Error::Timeout`], after which the requests stay pending; [`Error::PeerLost`] if the server
    /// has gone; [`Error::InvalidArgument`] if `count` is 0 or more than are pending.
    pub fn wait_for(&mut self, count: u32, wait: impl Into<Wait>) -> Result<()> {
        if !(1..=self.pending()).contains(&count) {
            return Err(Error::InvalidArgument);
        } else if self.is_lost {
            return Err(Error::PeerLost);
        }
        let outcome = self.session.wait_for(self.collected.wrapping_add(count), wait.into());
        if outcome == Err(Error::PeerLost) { Err(self.lose()) } else { outcome }
    }

    /// Submits `request`, waits for it, and returns its result.
    ///
    /// # Errors
    /// Why the request failed, or those of [`Client::try_submit`] and [`Client::wait`].
    /// [`Error::WouldBlock`] if an earlier request's completion has not been collected.
    #[inline]
    pub fn run(&mut self, request: Request<'_>, wait: impl Into<Wait>) -> Result<u64> {
        if self.pending() != 0 && !self.is_lost {
            return Err(Error::WouldBlock);
        }
        self.try_submit(&[request])?;
        self.wait(wait)?.result
    }

    #[inline]
    fn is_in_session(&self) -> bool {
        self.session.is_current() && !self.is_lost
    }

    #[cold]
    fn lose(&mut self) -> Error {
        self.is_lost = true;
        Error::PeerLost
    }
}

/// Ends the session. A kernel that has started still runs to its end.
impl Drop for Client<'_> {
    fn drop(&mut self) {
        self.session.end();
    }
}
