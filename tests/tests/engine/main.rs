//! The engine on Linux: signals, queues, intercept queues, the CPU agent and the safe API.
#![allow(clippy::undocumented_unsafe_blocks)]

mod cpu_agent;
mod express;
mod faults;
mod handlers;
mod intercept;
mod intercept_life;
mod limits;
mod poll_mode;
mod resources;
mod scopes;
mod shut_down;
mod signals;
mod soft_queues;
mod support;
mod transfers;
mod unwinding;
