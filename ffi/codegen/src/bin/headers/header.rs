//! Lays out the two headers.

use crate::api::{Api, Definition, is_own};
use crate::c::comment;
use crate::layout;
use std::collections::HashSet;

const HSA_OPENING: &str = "\
/* The HSA runtime API 1.2 with AMD's extensions, as aqlite offers it.
 * Use this header in place of AMD's, not beside them.
 *
 * Generated from the source of aqlite-ffi by `make headers`. MIT OR Apache-2.0. */
#ifndef AQLITE_HSA_H
#define AQLITE_HSA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if UINTPTR_MAX == UINT64_MAX
#define HSA_LARGE_MODEL
#endif
#define HSA_LITTLE_ENDIAN
#define HSA_VERSION_1_0 1
#define HSA_API
#define HSA_CALL
";

const AQLITE_OPENING: &str = "\
/* What aqlite adds to the HSA API. To use it with AMD's headers, include theirs first.
 *
 * Generated from the source of aqlite-ffi by `make headers`. MIT OR Apache-2.0. */
#ifndef AQLITE_AQLITE_H
#define AQLITE_AQLITE_H

#ifdef HSA_RUNTIME_INC_HSA_H_
#include <hsa/hsa_ext_amd.h>
#else
#include \"hsa.h\"
#endif

struct HsaApiTable;
";

const FREESTANDING_OPENING: &str = "\
/* The library for a machine with no OS. Use this header in place of aqlite.h.
 *
 * Of hsa.h, that library has hsa_signal_create, _destroy and _wait, the atomic operations on
 * signals, and those on a queue's indices. Storage is given for good; static storage is the usual.
 *
 * Generated from the source of aqlite-ffi by `make headers`. MIT OR Apache-2.0. */
#ifndef AQLITE_FREESTANDING_H
#define AQLITE_FREESTANDING_H

#include \"hsa.h\"
";

/// Each header has it, since AMD's may stand in for `hsa.h`.
const PRELUDE: &str = "
#ifndef AQLITE_ASSERT
/* Compilers for Arm firmware make enumerations as small as they can. */
#if defined(__ARM_SIZEOF_MINIMAL_ENUM) && __ARM_SIZEOF_MINIMAL_ENUM == 1
#define AQLITE_32_BITS __attribute__((__mode__(__SI__)))
#else
#define AQLITE_32_BITS
#endif
/* For the checks of layouts at the end of the header. */
#if UINTPTR_MAX == UINT64_MAX
#define AQLITE_BY_ABI(bits64, bits32, x86) (bits64)
#elif defined(__i386__)
#define AQLITE_BY_ABI(bits64, bits32, x86) (x86)
#else
#define AQLITE_BY_ABI(bits64, bits32, x86) (bits32)
#endif
#ifdef __cplusplus
#define AQLITE_ASSERT(condition) static_assert(condition, #condition)
#else
#define AQLITE_ASSERT(condition) __extension__ _Static_assert(condition, #condition)
#endif
#endif
";

pub fn freestanding(api: &Api) -> String {
    header(api, FREESTANDING_OPENING, true)
}

pub fn hsa(api: &Api) -> String {
    header(api, HSA_OPENING, false)
}

pub fn aqlite(api: &Api) -> String {
    header(api, AQLITE_OPENING, true)
}

fn header(api: &Api, opening: &str, own: bool) -> String {
    let definitions: Vec<_> = api.definitions.iter().filter(|d| is_own(&d.name) == own).collect();
    let mut writer = Writer {
        text: format!("{opening}{PRELUDE}\n#ifdef __cplusplus\nextern \"C\" {{\n#endif\n"),
        definitions: &definitions,
        written: HashSet::new(),
    };
    // The API tables take their types from the prototypes, so they come last.
    let (tables, types): (Vec<_>, Vec<_>) =
        definitions.iter().partition(|d| d.name.ends_with("Table"));
    types.into_iter().for_each(|definition| writer.define(definition));
    let mut family = "";
    for function in api.functions.iter().filter(|function| is_own(&function.name) == own) {
        if function.family != family {
            family = &function.family;
            writer.text += &format!("\n/* ---- {} ---- */\n\n", family.trim_end_matches('.'));
        } else if !function.doc.is_empty() {
            writer.text += "\n";
        }
        writer.text += &format!("{}{}\n", comment(&function.doc, ""), function.prototype);
    }
    tables.into_iter().for_each(|definition| writer.define(definition));
    writer.text += "\n#ifdef __cplusplus\n}\n#endif\n\n/* ---- Layouts ---- */\n\n";
    writer.text.extend(definitions.iter().map(|definition| layout::assertions(api, definition)));
    writer.text + "\n#endif\n"
}

struct Writer<'a> {
    text: String,
    definitions: &'a [&'a Definition],
    written: HashSet<&'a str>,
}

impl<'a> Writer<'a> {
    /// Writes a definition once, after those that it names.
    fn define(&mut self, definition: &'a Definition) {
        if !self.written.insert(&definition.name) {
            return;
        }
        let code = definition.code();
        for word in code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_')) {
            if let Some(needed) = self.definitions.iter().find(|other| other.name == word) {
                self.define(needed);
            }
        }
        self.text += &format!("\n{}{}\n", comment(&definition.doc, ""), definition.text);
    }
}
