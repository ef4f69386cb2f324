//! The documentation's table of symbols.

use crate::api::{Api, Function, is_own};

const OPENING: &str = "\
# Symbols

Every symbol that the shared library exports. `make -C ffi headers` generates this page, and the tests check it
against the library. An unsupported call returns `HSA_STATUS_ERROR_NOT_SUPPORTED` and changes nothing, and no query
advertises its feature. [The C API](c-api.md) explains the rest; the headers describe each call.

| Symbol | Status |
|---|---|
";

pub fn page(api: &Api) -> String {
    let is_by_default = |function: &&Function| !function.name.starts_with("aqlite_emulator_");
    let mut functions: Vec<&Function> = api.functions.iter().filter(is_by_default).collect();
    functions.sort_by_key(|function| (is_own(&function.name), &function.name));
    functions.dedup_by_key(|function| &function.name);
    let row = |function: &Function| {
        let status = match &function.successor {
            _ if !function.supported => "unsupported".into(),
            Some(successor) => format!("implemented: the HSA 1.0 spelling of `{successor}`"),
            None => "implemented".into(),
        };
        format!("| `{}` | {status} |\n", function.name)
    };
    OPENING.to_owned() + &functions.into_iter().map(row).collect::<String>()
}
