//! Adding a link's server as an agent.

use super::{Agent, AgentInfo, DeviceType, Name, PoolInfo, PoolKind, System};
use crate::link::Client;
use crate::runtime::link::{LinkAgent, WindowPool};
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
    /// # Errors
    /// Those of `attach`; [`Error::InvalidArgument`] if the client has requests pending;
    /// [`Error::TooManyAgents`] past [`Config::agents`](crate::runtime::Config::agents); and
    /// [`Error::OutOfMemory`] if there is no room for the agent's tables.
    pub fn add_link<O: Send + Sync + 'static>(
        &self,
        owner: O,
        attach: impl FnOnce(&O) -> Result<Client<'_>>,
    ) -> Result<&Agent> {
        let config = self.runtime.config();
        let storage = &mut Storage::new(config.memory, Group::SIZE + Part::<O>::SIZE)?;
        let owner = Group::new(storage)?.add(storage, owner)?;
        // SAFETY: the owner does not move, and is dropped after the client, here and in the group
        // below. `attach` works for any lifetime, so it has kept the borrow nowhere else.
        let client = attach(unsafe { &*core::ptr::from_ref::<O>(&owner) })?;
        if client.pending() != 0 {
            return Err(Error::InvalidArgument);
        }
        let (info, window) = (self.describe_link(&client), client.window());
        let capacity = WindowPool::capacity(&window);
        let pool = |kind| PoolInfo { is_owners: true, ..PoolInfo::new(kind, capacity, true) };
        let group_pool =
            PoolInfo::new(PoolKind::Group, client.rules().max_group_bytes as usize, false);
        let pools = [pool(PoolKind::Coarse), pool(PoolKind::Fine), group_pool];

        let size = WindowPool::size(&window) + LinkAgent::size(&client, config.queues);
        let storage =
            &mut Storage::new(config.memory, Group::SIZE + Part::<Shared<O>>::SIZE + size)?;
        let mut group = Group::new(storage)?;
        group.add(storage, owner.clone())?;
        let pool = WindowPool::new(storage, window)?;
        let pool = group.add(storage, pool)?;
        // SAFETY: the pool is an earlier part of the agent's group. The agent is called only through
        // its runtime, and its drop ignores the link to that.
        let (links, pool) = unsafe { (self.runtime.parts.links.link(), pool.link()) };
        let agent = LinkAgent::new(storage, client, config.queues, links, pool)?;
        self.topology().add(&info, &pools, Kind::Link(group.add(storage, agent)?))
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
        AgentInfo { features: LinkAgent::FEATURES.bits(), ..info }
    }
}
