//! Links between processes.

use crate::boundary::instance::Guard;
use crate::link::aqlite_link_offer_t;
use crate::prelude::*;
use aqlite_core::log::Text;
use aqlite_core::{Error, Wait, log};
use aqlite_os_linux::link::{Connection, Listener};
use aqlite_os_linux::system::Agent;

/// How long `hsa_init` waits for the server in `AQLITE_LINK`.
const PATIENCE: Wait = Wait::nanoseconds(10_000_000_000);

c_storage! {
    #[room(words = 32)]
    type aqlite_link_listener_t = Listener;
}

fn connect<'a>(system: &'a System, path: &[u8], wait: Wait) -> Result<&'a Agent, Error> {
    system.add_link(Connection::connect(path, wait)?, |it| it.client(wait))
}

/// Adds the agent that `AQLITE_LINK` names, if it names one.
pub fn add_from_environment() -> hsa_status_t {
    let Some(path @ [_, ..]) = crate::host::variable(c"AQLITE_LINK") else { return Ok(()) };
    let system = Guard::new()?;
    let added = connect(&system, path, PATIENCE)
        .inspect_err(|cause| log!(Error, "AQLITE_LINK={}: {cause}", Text(path)));
    blame(added.map(drop), c"AQLITE_LINK")
}

/// As `aqlite_link_attach`, for the server that listens at `path`. `hsa_init` does the same for the
/// path in `AQLITE_LINK`.
#[export(waits)]
fn aqlite_link_connect(path: In<c_char>, timeout: u64, agent: Out<hsa_agent_t>) -> hsa_status_t {
    agent.check()?;
    agent.set(connect(system, path.text()?, Wait::nanoseconds(timeout))?.into())
}

/// Listens for clients at `path`, a Unix socket that starts as its owner's alone. It needs no
/// `hsa_init`.
#[export(locks, unguarded)]
fn aqlite_link_listen(listener: Out<aqlite_link_listener_t>, path: In<c_char>) -> hsa_status_t {
    listener.check()?;
    listener.set(Listener::bind(path.text()?)?)
}

/// Waits up to `timeout` nanoseconds for one client, gives it a region of `region_bytes`, and serves
/// it on this thread until it hangs up or dies. Call it on as many threads as there are to be clients.
#[export(waits, unguarded)]
fn aqlite_link_serve(
    listener: InOut<aqlite_link_listener_t>,
    offer: In<aqlite_link_offer_t>,
    region_bytes: usize,
    timeout: u64,
) -> hsa_status_t {
    let executor = offer.read()?;
    let (listener, offer) = (listener.get()?, executor.checked()?);
    Ok(listener.accept(region_bytes, Wait::nanoseconds(timeout))?.serve(&offer, executor)?)
}

/// Closes a listener that no thread is using, and removes its path.
#[export(locks, unguarded)]
unsafe fn aqlite_link_close(listener: Out<aqlite_link_listener_t>) -> hsa_status_t {
    // SAFETY: the listener is open, and this is its last use.
    unsafe { listener.pointer()?.drop_in_place() };
    Ok(())
}
