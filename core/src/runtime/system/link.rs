//! Adding a link's server as an agent.

use super::{Agent, AgentInfo, DeviceType, GRANULE, Name, PoolInfo, PoolKind, System};
use crate::link::Client;
use crate::runtime::link::{Attachment, LinkAgent, WindowPool};
use crate::runtime::part::{Group, Part, Shared};
use crate::runtime::storage::Storage;
use crate::runtime::topology::Kind;
use crate::{Error, Result};

impl System {
    /// Adds the server of a link as an agent. `attach` makes the client, which may borrow its region
    /// and its transport from `owner`. Where the memory is not coherent, the program cleans and
    /// invalidates its allocations around each dispatch.
    ///
    /// The agent's pools are the link's window, and [`System::find_kernel`] gives its kernels.
    /// Arguments are copied, so they may be anywhere. An agent dispatch that has a return address
    /// gets its 64-bit result there. Once the server has gone, each dispatch faults its queue with
    /// [`Error::PeerLost`].
    ///
    /// A server that has come back gets its old agent again, if it describes itself as before and that
    /// agent's queues have been dropped. Its kernels must be looked up anew.
    ///
    /// # Errors
    /// Those of `attach`; [`Error::InvalidArgument`] if the client has requests pending;
    /// [`Error::AlreadyClaimed`] if an earlier agent's allocations are still in the window;
    /// [`Error::TooManyAgents`] past [`Config::agents`](crate::runtime::Config::agents); and
    /// [`Error::OutOfMemory`] if there is no room for the agent's tables.
    pub fn add_link<O: Send + Sync + 'static>(
        &self,
        owner: O,
        attach: impl FnOnce(&O) -> Result<Client<'_>>,
    ) -> Result<&Agent> {
        let config = self.runtime.config();
        let owner = Shared::new(config.memory, owner)?;
        // This erases the lifetime of the client, which the pool and the attachment keep to themselves.
        // SAFETY: the owner does not move, and is dropped after the client, here and in the group
        // below. `attach` works for any lifetime, so it has kept the borrow nowhere else.
        let client = attach(unsafe { &*core::ptr::from_ref::<O>(&owner) })?;
        if client.pending() != 0 {
            return Err(Error::InvalidArgument);
        }
        let (info, window) = (self.describe_link(&client), client.window());
        let capacity = WindowPool::capacity(&window);
        let first_page = (window.address() as usize).next_multiple_of(GRANULE);
        let pool_at = |address: usize| self.pool_of(&self.allocation(address, 1)?);
        let mut pools = (first_page..first_page + capacity).step_by(GRANULE).filter_map(pool_at);
        if pools.any(|pool| matches!(pool.owner.kind, Kind::Link(_))) {
            return Err(Error::AlreadyClaimed);
        }
        let pool = |kind| PoolInfo { is_owners: true, ..PoolInfo::new(kind, capacity, true) };
        let group_pool =
            PoolInfo::new(PoolKind::Group, client.rules().max_group_bytes as usize, false);
        let pools = [pool(PoolKind::Coarse), pool(PoolKind::Fine), group_pool];

        let size = WindowPool::size(&window) + Attachment::size(&client, config.queues);
        let storage =
            &mut Storage::new(config.memory, Group::SIZE + Part::<Shared<O>>::SIZE + size)?;
        let mut group = Group::new(storage)?;
        group.add(storage, owner.clone())?;
        let pool = WindowPool::new(storage, window)?;
        let pool = group.add(storage, pool)?;
        // SAFETY: the pool is an earlier part of the attachment's group. That is called only through
        // its runtime, and its drop ignores the link to that.
        let (links, pool) = unsafe { (self.runtime.parts.links.link(), pool.link()) };
        let link = Attachment::new(storage, client, config.queues, links, pool)?;
        let link = group.add(storage, link)?;

        let is_alike = |agent: &&Agent| {
            (agent.info().name, agent.info().max_workgroup_size)
                == (info.name, info.max_workgroup_size)
                && agent.pools().map(|pool| pool.info.size).eq(pools.map(|pool| pool.size))
        };
        for agent in self.agents().filter(is_alike) {
            if let Kind::Link(earlier) = &agent.kind
                && earlier.succeed(&link)?
            {
                return Ok(agent);
            }
        }
        self.topology().add(&info, &pools, Kind::Link(LinkAgent::new(link)))
    }

    fn describe_link(&self, client: &Client<'_>) -> AgentInfo {
        let name = Name::truncated(client.name());
        let info = self.with_queues(AgentInfo {
            name,
            product: name,
            vendor: Name::truncated(b"aqlite"),
            isa: Name::truncated(b"aqlite-link"),
            device_type: DeviceType::Dsp,
            node: self.agents().count() as u32,
            compute_units: 1,
            wavefront_size: 1,
            max_workgroup_size: client.rules().max_workgroup_size as u32,
            ..AgentInfo::default()
        });
        AgentInfo { features: Attachment::FEATURES.bits(), ..info }
    }
}
