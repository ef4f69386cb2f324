//! Lays out the headers.

use crate::api::{Api, Definition, is_own};
use crate::c::comment;
use crate::context::Context;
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

#include \"library.h\"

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
 * The opening of aqlite/hsa.h explains the last line of each call's comment.
 *
 * Generated from the source of aqlite-ffi by `make headers`. MIT OR Apache-2.0. */
#ifndef AQLITE_AQLITE_H
#define AQLITE_AQLITE_H

#ifdef HSA_RUNTIME_INC_HSA_H_
#include <hsa/hsa_ext_amd.h>
#include \"library.h\"
#else
#include \"hsa.h\"
#endif
#include \"logging.h\"

struct HsaApiTable;
";

const FREESTANDING_OPENING: &str = "\
/* The library for a machine with no OS. Storage is given for good; static storage is the usual.
 * With the feature `hsa` it has the calls of aqlite.h too: see library.h.
 * The opening of aqlite/hsa.h explains the last line of each call's comment.
 *
 * Generated from the source of aqlite-ffi by `make headers`. MIT OR Apache-2.0. */
#ifndef AQLITE_FREESTANDING_H
#define AQLITE_FREESTANDING_H

#include \"hsa.h\"
#include \"logging.h\"
";

const LOGGING_OPENING: &str = "\
/* The log. Include aqlite.h or freestanding.h, not this header.
 *
 * Generated from the source of aqlite-ffi by `make headers`. MIT OR Apache-2.0. */
#ifndef AQLITE_LOGGING_H
#define AQLITE_LOGGING_H
";

pub fn freestanding(api: &Api) -> String {
    header(api, FREESTANDING_OPENING, is_own)
}

pub fn hsa(api: &Api) -> String {
    header(api, &format!("{HSA_OPENING}\n{}", Context::LEGEND), |name| !is_own(name))
}

pub fn aqlite(api: &Api) -> String {
    header(api, AQLITE_OPENING, |name| is_own(name) && !is_logging(name))
}

pub fn logging(api: &Api) -> String {
    header(api, LOGGING_OPENING, is_logging)
}

fn is_logging(name: &str) -> bool {
    name.starts_with("aqlite_log_")
}

fn header(api: &Api, opening: &str, holds: fn(&str) -> bool) -> String {
    let definitions: Vec<_> = api.definitions.iter().filter(|d| holds(&d.name)).collect();
    let mut writer = Writer {
        text: format!("{opening}\n#ifdef __cplusplus\nextern \"C\" {{\n#endif\n"),
        definitions: &definitions,
        written: HashSet::new(),
    };
    // The API tables take their types from the prototypes, so they come last.
    let (tables, types): (Vec<_>, Vec<_>) =
        definitions.iter().partition(|d| d.name.ends_with("Table"));
    types.into_iter().for_each(|definition| writer.define(definition));
    let (mut family, mut needs) = ("", None);
    for function in api.functions.iter().filter(|function| holds(&function.name)) {
        writer.require(&mut needs, function.needs.as_deref());
        if function.family != family {
            family = &function.family;
            writer.text += &format!("\n/* ---- {} ---- */\n\n", family.trim_end_matches('.'));
        } else if !function.doc.is_empty() {
            writer.text += "\n";
        }
        let doc = [&function.doc[..], &[function.context.sentence()]].concat();
        writer.text += &format!("{}{}\n", comment(&doc, ""), function.prototype);
    }
    writer.require(&mut needs, (!tables.is_empty()).then_some("defined(AQLITE_HAS_TOOLS)"));
    tables.into_iter().for_each(|definition| writer.define(definition));
    writer.require(&mut needs, None);
    writer.text += "\n#ifdef __cplusplus\n}\n#endif\n";
    let layouts: String =
        definitions.iter().map(|definition| layout::assertions(api, definition)).collect();
    if !layouts.is_empty() {
        writer.text += &format!("\n/* ---- Layouts ---- */\n\n{layouts}");
    }
    writer.text + "\n#endif\n"
}

struct Writer<'a> {
    text: String,
    definitions: &'a [&'a Definition],
    written: HashSet<&'a str>,
}

impl<'a> Writer<'a> {
    /// Makes what follows depend on `wanted`, in place of `current`.
    fn require(&mut self, current: &mut Option<&'a str>, wanted: Option<&'a str>) {
        if *current != wanted {
            self.text.extend(current.map(|_| "#endif\n".to_owned()));
            self.text.extend(wanted.map(|condition| format!("\n#if {condition}\n")));
            *current = wanted;
        }
    }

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
