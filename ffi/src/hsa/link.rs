//! A link's server as an agent.

use crate::link::aqlite_link_transport_t;
use crate::prelude::*;
use aqlite_core::link::Client;
use aqlite_core::{Error, Wait};

/// Adds the server of a region as an agent, waiting up to `timeout` nanoseconds for it. The agent's
/// pools are the link's window; if that is not coherent, the program cleans and invalidates its own
/// allocations. It keeps a copy of `transport`, whose region must last until the last `hsa_shut_down`.
/// Once the server has gone, a dispatch faults its queue.
#[export(waits)]
unsafe fn aqlite_link_attach(
    transport: In<aqlite_link_transport_t>,
    timeout: u64,
    agent: Out<hsa_agent_t>,
) -> hsa_status_t {
    let transport = transport.read()?;
    agent.check()?;
    // SAFETY: the region outlasts the runtime.
    let region = unsafe { transport.words() }?;
    let wait = Wait::nanoseconds(timeout);
    agent.set(system.add_link(transport, |it| Client::attach(region, it, wait))?.into())
}

/// Gives the kernel object for a kernel of a link's agent, and the bytes of arguments that its
/// dispatches must bring. `argument_bytes` may be null.
#[export(locks)]
fn aqlite_link_kernel(
    agent: hsa_agent_t,
    name: In<c_char>,
    kernel_object: Out<u64>,
    argument_bytes: Out<u32>,
) -> hsa_status_t {
    let found = system.find_kernel(agent.get(system)?, name.text()?);
    let (object, bytes) = found.ok_or(Error::UnknownSymbol)?;
    kernel_object.set(object.0)?;
    argument_bytes.set_if_wanted(bytes);
    Ok(())
}
