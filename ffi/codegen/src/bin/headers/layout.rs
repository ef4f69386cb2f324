//! Works out each structure's layout, and has the headers assert it. A compiler that disagrees with
//! the library, because of a packing option for instance, then fails to compile the header.

use crate::api::{Api, Definition};
use syn::{Expr, Field, GenericArgument, Lit, PathArguments, Type};

/// What the layouts depend on.
#[derive(Clone, Copy)]
struct Abi {
    pointer_bytes: usize,
    u64_align: usize,
}

/// In the order of `AQLITE_BY_ABI`'s arguments: 64 bits, 32 bits and i386.
const ABIS: [Abi; 3] = [
    Abi { pointer_bytes: 8, u64_align: 8 },
    Abi { pointer_bytes: 4, u64_align: 8 },
    Abi { pointer_bytes: 4, u64_align: 4 },
];

/// How Rust has declared a type.
pub enum Shape {
    Struct { fields: Vec<Field>, align: usize },
    Union(Vec<Field>),
    Alias(Box<Type>),
}

#[derive(Default)]
struct Layout {
    size: usize,
    align: usize,
    offsets: Vec<(String, usize)>,
}

/// Whether a field exists only to fill out a 32-bit pointer.
pub fn is_pointer_padding(field: &Field) -> bool {
    field.attrs.iter().any(|attribute| attribute.path().is_ident("cfg"))
}

impl Abi {
    fn of_type(self, api: &Api, rust_type: &Type) -> Option<Layout> {
        let scalar = |size: usize, align: usize| Some(Layout { size, align, offsets: Vec::new() });
        let last = match rust_type {
            Type::Path(path) => path.path.segments.last()?,
            Type::Array(array) => {
                let Expr::Lit(syn::ExprLit { lit: Lit::Int(length), .. }) = &array.len else {
                    return None;
                };
                let element = self.of_type(api, &array.elem)?;
                return scalar(element.size * length.base10_parse::<usize>().ok()?, element.align);
            }
            _ => return scalar(self.pointer_bytes, self.pointer_bytes),
        };
        match (last.ident.to_string().as_str(), &last.arguments) {
            ("u8" | "i8" | "bool" | "c_char", _) => scalar(1, 1),
            ("u16" | "i16", _) => scalar(2, 2),
            ("u32" | "i32" | "c_int" | "CStatus", _) => scalar(4, 4),
            ("u64" | "i64" | "f64", _) => scalar(8, self.u64_align),
            ("usize" | "Option" | "In" | "Out" | "InOut" | "Info", _) => {
                scalar(self.pointer_bytes, self.pointer_bytes)
            }
            ("Volatile", PathArguments::AngleBracketed(list)) => match list.args.last()? {
                GenericArgument::Type(inner) => self.of_type(api, inner),
                _ => None,
            },
            (name, _) => self.of_name(api, name),
        }
    }

    fn of_name(self, api: &Api, name: &str) -> Option<Layout> {
        let (fields, align, overlap) = match api.shapes.get(name)? {
            Shape::Struct { fields, align } => (fields, *align, false),
            Shape::Union(fields) => (fields, 1, true),
            Shape::Alias(other) => return self.of_type(api, other),
        };
        let mut whole = Layout { align, ..Layout::default() };
        for field in fields.iter().filter(|f| self.pointer_bytes == 4 || !is_pointer_padding(f)) {
            let part = self.of_type(api, &field.ty)?;
            let offset = if overlap { 0 } else { whole.size.next_multiple_of(part.align) };
            (whole.size, whole.align) =
                (whole.size.max(offset + part.size), whole.align.max(part.align));
            if !is_pointer_padding(field) {
                whole.offsets.push((field.ident.as_ref()?.to_string().replace("r#", ""), offset));
            }
        }
        whole.size = whole.size.next_multiple_of(whole.align);
        Some(whole)
    }
}

/// The assertions for a structure: its size, and every offset if a packet processor reads it.
pub fn assertions(api: &Api, definition: &Definition) -> String {
    let name = &definition.name;
    // The status stands for every enumeration.
    if name != "hsa_status_t" && !matches!(api.shapes.get(name), Some(Shape::Struct { .. })) {
        return String::new();
    }
    let layouts =
        ABIS.map(|abi| abi.of_name(api, name).unwrap_or_else(|| panic!("{name}'s layout")));
    let size = match layouts.each_ref().map(|layout| layout.size) {
        [a, b, c] if a == b && b == c => a.to_string(),
        [a, b, c] => format!("AQLITE_BY_ABI({a}, {b}, {c})"),
    };
    let mut text = format!("AQLITE_ASSERT(sizeof({name}) == {size});\n");
    if name.ends_with("packet_t") || name.ends_with("marker_t") || name == "hsa_queue_t" {
        let is_same =
            |other: &Layout| (other.size, &other.offsets) == (layouts[0].size, &layouts[0].offsets);
        assert!(layouts.iter().all(is_same), "{name} must have one layout for all machines");
        for (field, offset) in layouts[0].offsets.iter().skip(1) {
            text += &format!("AQLITE_ASSERT(offsetof({name}, {field}) == {offset});\n");
        }
    }
    text
}
