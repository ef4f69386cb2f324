//! The emulator.

use crate::prelude::*;
use aqlite_core::log::Text;

/// Adds the GPU that `AQLITE_EMULATE` names, if it names one.
pub fn add_from_environment() -> hsa_status_t {
    let target = crate::host::variable(c"AQLITE_EMULATE").unwrap_or_default().trim_ascii();
    if !target.is_empty()
        && let Err(cause) =
            aqlite_emulator::add(&*crate::boundary::instance::Guard::new()?, target).map(drop)
    {
        aqlite_core::log!(Error, "AQLITE_EMULATE={}: {cause}", Text(target));
        return blame(Err(cause), c"AQLITE_EMULATE");
    }
    Ok(())
}

/// Adds a GPU, such as "gfx1100", whose kernels the emulator runs on the CPU agent's threads. `agent`
/// may be null. `hsa_init` does the same for the target in `AQLITE_EMULATE`.
#[export(locks)]
fn aqlite_emulator_add(target: In<c_char>, agent: Out<hsa_agent_t>) -> hsa_status_t {
    agent.set_if_wanted(aqlite_emulator::add(system, target.text()?)?.into());
    Ok(())
}
