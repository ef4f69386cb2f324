//! A program whose output lists aqlite's own types and constants, for `tests/api`.

use crate::api::{Api, Definition, Kind, is_own};

const OPENING: &str = r#"#include <stdio.h>
#define VALUE(x) printf("%s = %lld\n", #x, (long long)(x));
#define TYPE(t) printf("%s: %zu bytes, aligned to %zu\n", #t, sizeof(t), __alignof__(t));
#define FIELD(t, f, text) printf("%s at %zu: %s\n", #t, offsetof(t, f), text);
#define TEXT(t, text) printf("%s: %s\n", #t, text);
#define BYTES(t, f) + sizeof(((t *)0)->f)
#define UNPADDED(t, bytes) _Static_assert(sizeof(t) == bytes, #t " can grow, so it must have no padding");
int main(void) {
"#;

pub fn program(api: &Api) -> String {
    let mut own: Vec<&Definition> = api.definitions.iter().filter(|d| is_own(&d.name)).collect();
    own.sort_by_key(|definition| &definition.name);
    format!("{OPENING}{}}}\n", own.into_iter().map(statements).collect::<String>())
}

fn statements(definition: &Definition) -> String {
    let name = &definition.name;
    let details: String = match &definition.kind {
        Kind::Constant => return format!("VALUE({name})\n"),
        Kind::Enum(names) => names.iter().map(|name| format!("VALUE({name})\n")).collect(),
        Kind::Struct(fields) => {
            let declared = fields.iter().zip(definition.code().skip(1));
            let mut text: String = declared
                .map(|(field, line)| format!("FIELD({name}, {field}, {line:?})\n"))
                .collect();
            if fields[0] == "size" {
                let bytes = fields.iter().map(|field| format!("BYTES({name}, {field})"));
                text += &format!("UNPADDED({name}, {})\n", bytes.collect::<String>());
            }
            text
        }
        Kind::Other => {
            format!("TEXT({name}, {:?})\n", definition.code().collect::<Vec<_>>().join(" "))
        }
    };
    format!("TYPE({name})\n{details}")
}
