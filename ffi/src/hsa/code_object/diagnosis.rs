//! Why a code object does not load.

use crate::prelude::*;
use crate::text::c_string;
use aqlite_core::Error;

/// Writes why `agent` cannot load a code object, or an empty string if it can, into `capacity`
/// bytes of `reason`. 256 bytes hold any reason. External variables are not looked up.
#[export(locks)]
fn aqlite_code_object_diagnose(
    code_object: In<c_void>,
    size: usize,
    agent: hsa_agent_t,
    reason: Out<c_char>,
    capacity: usize,
) -> hsa_status_t {
    let agent = agent.get(system)?;
    ensure(capacity > 0, c"capacity: is 0")?;
    let parsed = agent.parse(code_object.bytes(size)?).and_then(|object| {
        object.for_each_kernel(&mut |_| Ok(()))?;
        object.for_each_printf_format(&mut |_| Ok(())).map(|()| object)
    });
    let (isa, say) = (agent.info().isa, c_string::<256>);
    let text = match parsed.map(|object| (agent.accepts(&object), object.target())) {
        Err(error @ (Error::WrongProcessor | Error::WrongTargetFeature)) => {
            say(format_args!("{error}: the bundle has nothing for \"{isa}\""))
        }
        Err(error) => say(format_args!("{error}")),
        Ok((Err(error), target)) => {
            say(format_args!("{error}: it is for {target}, and the agent is \"{isa}\""))
        }
        Ok((Ok(()), _)) => say(format_args!("")),
    };
    let kept = text.iter().take(capacity.min(text.len()) - 1);
    reason.set_all(kept.chain(&[0]).map(|&byte| byte as c_char))
}
