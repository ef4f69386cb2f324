//! What a client sends, and what it gets back.

use super::layout::request;
use crate::Result;
use crate::abi::{AgentDispatch, Grid, KernelDispatch, KernelObject, Packet};
use core::ops::Range;
use zerocopy::{Immutable, IntoBytes};

/// A kernel or agent dispatch for the server. No signal or kernarg address crosses the link.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub(super) packet: Packet,
    pub(super) arguments: &'a [u8],
    pub(super) flags: u32,
}

impl<'a> Request<'a> {
    /// Runs `kernel` over `grid`. The arguments are copied as the request is submitted.
    #[inline]
    pub fn launch<T>(kernel: KernelObject, grid: Grid, arguments: &'a T) -> Self
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        Self::from_packet(&KernelDispatch::new(kernel, grid), arguments.as_bytes())
    }

    /// As [`Request::launch`], with the shape and the segment sizes of `packet`.
    #[inline]
    pub fn from_packet(packet: &KernelDispatch, arguments: &'a [u8]) -> Self {
        Self {
            packet: KernelDispatch { kernarg_address: 0, ..*packet }.into(),
            arguments,
            flags: 0,
        }
    }

    /// An agent dispatch, which calls one of the server's functions.
    #[inline]
    pub fn call(function: u16, arguments: [u64; 4]) -> Self {
        Self { packet: AgentDispatch::new(function, arguments).into(), arguments: &[], flags: 0 }
    }

    /// Asks for [`Completion::times`].
    #[must_use]
    pub fn timed(self) -> Self {
        Self { flags: self.flags | request::TIMED, ..self }
    }

    /// Has the request run only if the one before it in the session succeeded. Otherwise it ends
    /// with [`Error::Cancelled`](crate::Error::Cancelled), and so does the rest of its chain.
    #[must_use]
    pub fn chained(self) -> Self {
        Self { flags: self.flags | request::CHAINED, ..self }
    }
}

/// How a request ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// An agent dispatch's result, 0 for a kernel, or why the request failed.
    pub result: Result<u64>,
    /// For a timed request, when it started and ended, in nanoseconds on the server's clock.
    pub times: Range<u64>,
}
