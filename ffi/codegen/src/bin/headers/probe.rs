//! A program whose output is the ABI of the headers that it is compiled against.

use crate::api::{Api, Kind, is_own};

const OPENING: &str = r#"#include <stdio.h>
#define VALUE(x) printf("%s %lld\n", #x, (long long)(x));
#define TYPE(t) VALUE(sizeof(t)) VALUE(__alignof__(t))
#define FIELD(t, f) VALUE(offsetof(t, f)) VALUE(sizeof(((t *)0)->f))
"#;

/// It also repeats our prototypes, which does not compile where a header has another.
pub fn program(api: &Api) -> String {
    let is_released =
        |name: &str| !is_own(name) && !api.newer.contains(name.trim_end_matches("_fn"));
    let mut text = OPENING.to_owned();
    for function in api.functions.iter().filter(|function| is_released(&function.name)) {
        text += &format!("typedef __typeof__({0}) *declared_{0};\n", function.name);
        text += &format!("{}\n", function.prototype);
    }
    text += "int main(void) {\n";
    for definition in api.definitions.iter().filter(|definition| is_released(&definition.name)) {
        let name = &definition.name;
        text += &match &definition.kind {
            Kind::Constant => format!("VALUE({name})\n"),
            Kind::Enum(names) => names
                .iter()
                .filter(|name| is_released(name))
                .map(|name| format!("VALUE({name})\n"))
                .collect(),
            Kind::Struct(fields) => {
                let released = fields.iter().filter(|field| is_released(field));
                let whole =
                    (released.clone().count() == fields.len()).then(|| format!("TYPE({name})\n"));
                released.map(|field| format!("FIELD({name}, {field})\n")).chain(whole).collect()
            }
            Kind::Other => format!("TYPE({name})\n"),
        };
    }
    text + "}\n"
}
