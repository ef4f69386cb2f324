//! Why a code object does not load.

use crate::prelude::*;
use aqlite_core::Error;
use core::fmt::{self, Write};

/// A line of text, cut short if need be.
pub struct Text {
    bytes: [u8; 256],
    length: usize,
}

impl Text {
    pub fn of(arguments: fmt::Arguments<'_>) -> Self {
        let mut text = Self { bytes: [0; 256], length: 0 };
        _ = text.write_fmt(arguments);
        text
    }
}

impl Write for Text {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let room = self.bytes.get_mut(self.length..self.length + piece.len());
        room.ok_or(fmt::Error)?.copy_from_slice(piece.as_bytes());
        self.length += piece.len();
        Ok(())
    }
}

impl core::ops::Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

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
    let agent = agent.get()?;
    ensure(capacity > 0, c"capacity: is 0")?;
    let parsed = agent.parse(code_object.bytes(size)?).and_then(|object| {
        object.for_each_kernel(&mut |_| Ok(()))?;
        object.for_each_printf_format(&mut |_| Ok(())).map(|()| object)
    });
    let text = match parsed.map(|object| (agent.accepts(&object), object.target())) {
        Err(error @ (Error::WrongProcessor | Error::WrongTargetFeature)) => {
            Text::of(format_args!("{error}: the bundle has nothing for \"{}\"", agent.info().isa))
        }
        Err(error) => Text::of(format_args!("{error}")),
        Ok((Err(error), target)) => Text::of(format_args!(
            "{error}: it is for {target}, and the agent is \"{}\"",
            agent.info().isa
        )),
        Ok((Ok(()), _)) => Text::of(format_args!("")),
    };
    reason.set_all(text.iter().take(capacity - 1).chain(&[0]).map(|&byte| byte as c_char))
}
