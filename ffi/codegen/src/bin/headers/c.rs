//! Spells Rust types and items in C.

use crate::api::doc;
use crate::layout::{Shape, is_pointer_padding};
use crate::pair::Pair;
use crate::spelling::table_entries;
use quote::{ToTokens, format_ident};
use std::collections::HashMap;
use std::fmt::Display;
use syn::{
    Error, Expr, Field, GenericArgument, ItemEnum, ItemStruct, Pat, PatType, PathArguments, Result,
};
use syn::{Ident, ReturnType, Type, parse_quote};

const LINE_WIDTH: usize = 100;

pub fn comment(lines: &[String], indent: &str) -> String {
    match lines {
        [] => String::new(),
        [line] => format!("{indent}/** {line} */\n"),
        _ => {
            let line = |line: &String| format!("{indent} * {line}").trim_end().to_owned() + "\n";
            format!("{indent}/**\n{}{indent} */\n", lines.iter().map(line).collect::<String>())
        }
    }
}

pub fn expression(expression: &Expr) -> String {
    match expression {
        Expr::Lit(literal) => literal.to_token_stream().to_string().replace('_', ""),
        Expr::Path(name) => name.to_token_stream().to_string(),
        other => format!("({})", other.to_token_stream()),
    }
}

/// Declares `name`, which may be empty, as a `rust_type`.
pub fn declare(rust_type: &Type, name: &dyn Display) -> Result<String> {
    declarator(rust_type, name.to_string().trim_start_matches("r#").trim_start_matches('_'))
}

fn declarator(rust_type: &Type, inner: &str) -> Result<String> {
    let pointer = |target: &Type, constant: bool| match (constant, target) {
        (false, _) => declarator(target, &format!("*{inner}")),
        (true, Type::Ptr(_)) => declarator(target, &format!("const *{inner}")),
        (true, _) => Ok(format!("const {}", declarator(target, &format!("*{inner}"))?)),
    };
    match rust_type {
        Type::Ptr(raw) => pointer(&raw.elem, raw.const_token.is_some()),
        Type::Reference(reference) => pointer(&reference.elem, reference.mutability.is_none()),
        Type::Array(array) => {
            declarator(&array.elem, &format!("{inner}[{}]", expression(&array.len)))
        }
        Type::BareFn(function) => {
            let parameters = function.inputs.iter().map(|parameter| {
                let name = parameter.name.as_ref().map(|(name, _)| name.to_string());
                declare(&parameter.ty, &name.unwrap_or_default())
            });
            // A signature with no ABI is a `Callback`'s.
            let data = function.abi.is_none().then(|| Ok("void *data".into()));
            call(
                &format!("(*{inner})"),
                parameters.chain(data).collect::<Result<_>>()?,
                &function.output,
                false,
            )
        }
        Type::Path(path) => {
            let last = path.path.segments.last().expect("a path has a segment");
            let argument = match &last.arguments {
                PathArguments::AngleBracketed(list) => list.args.last(),
                _ => None,
            };
            match (last.ident.to_string().as_str(), argument) {
                ("Option" | "Live", Some(GenericArgument::Type(same))) => declarator(same, inner),
                ("In", Some(GenericArgument::Type(target))) => pointer(target, true),
                ("Out" | "InOut" | "Kept", Some(GenericArgument::Type(target))) => {
                    pointer(target, false)
                }
                ("Volatile", Some(GenericArgument::Type(target))) => {
                    Ok(format!("volatile {}", declarator(target, inner)?))
                }
                ("Info", None) => Ok(format!("void *{inner}")),
                (name, None) => Ok(format!("{} {inner}", type_name(name)).trim_end().into()),
                _ => Err(Error::new_spanned(rust_type, "C has no such generic type")),
            }
        }
        _ => Err(Error::new_spanned(rust_type, "C has no such type")),
    }
}

fn type_name(name: &str) -> String {
    match name {
        "u8" | "u16" | "u32" | "u64" => format!("uint{}_t", &name[1..]),
        "i8" | "i16" | "i32" | "i64" => format!("int{}_t", &name[1..]),
        "usize" => "size_t".into(),
        "AtomicU32" => "uint32_t".into(),
        "CStatus" => "hsa_status_t".into(),
        "f64" => "double".into(),
        "HsaApiTable" => "struct HsaApiTable".into(),
        _ => name.trim_start_matches("c_").into(),
    }
}

fn call(callee: &str, parameters: Vec<String>, output: &ReturnType, wrap: bool) -> Result<String> {
    let list = match (parameters.is_empty(), wrap) {
        (true, _) => "void".into(),
        (false, false) => parameters.join(", "),
        (false, true) => format!("\n    {}", parameters.join(",\n    ")),
    };
    match output {
        ReturnType::Default => Ok(format!("void {callee}({list})")),
        ReturnType::Type(_, result) => declarator(result, &format!("{callee}({list})")),
    }
}

/// The names and types that C has for one parameter or field. `data` names a callback's data.
pub fn split(name: &Ident, rust_type: &Type, data: Ident) -> Vec<(Ident, Type)> {
    match Pair::of(rust_type) {
        None => vec![(name.clone(), rust_type.clone())],
        Some(Pair::Callback(signature)) => {
            vec![(name.clone(), signature.clone()), (data, parse_quote!(*mut c_void))]
        }
        Some(Pair::List(element)) => {
            let length = format_ident!("num_{}", name.to_string().trim_start_matches('_'));
            vec![(length, parse_quote!(u32)), (name.clone(), parse_quote!(In<#element>))]
        }
    }
}

pub fn parameters(rust: &[&PatType]) -> Vec<(Ident, Type)> {
    let split = |parameter: &&PatType| match &*parameter.pat {
        Pat::Ident(pattern) => split(&pattern.ident, &parameter.ty, format_ident!("data")),
        _ => panic!("a C parameter needs a name"),
    };
    rust.iter().flat_map(split).collect()
}

pub fn prototype(name: &str, parameters: &[(Ident, Type)], output: &ReturnType) -> Result<String> {
    let declared = parameters.iter().map(|(name, c_type)| declare(c_type, name));
    let declared: Vec<_> = declared.collect::<Result<_>>()?;
    let wrap = call(name, declared.clone(), output, false)?.len() >= LINE_WIDTH;
    Ok(call(name, declared, output, wrap)? + ";")
}

/// The members of a field whose type is a union, which C has without a name.
pub fn members<'a>(field: &Field, shapes: &'a HashMap<String, Shape>) -> Option<&'a [Field]> {
    match shapes.get(&field.ty.to_token_stream().to_string())? {
        Shape::Union(members) => Some(members),
        _ => None,
    }
}

pub fn structure(
    item: &ItemStruct,
    align: usize,
    shapes: &HashMap<String, Shape>,
) -> Result<String> {
    let name = item.ident.to_string();
    let aligned =
        if align > 1 { format!("__attribute__((aligned({align}))) ") } else { String::new() };
    let mut text = format!("typedef struct {aligned}{}_s {{\n", name.trim_end_matches("_t"));
    let named = |field: &Field| declare(&field.ty, &field.ident.to_token_stream());
    for field in &item.fields {
        let declaration = match members(field, shapes) {
            None => named(field)?,
            Some(members) => {
                let lines =
                    members.iter().map(|member| Ok(format!("        {};\n", named(member)?)));
                format!("union {{\n{}    }}", lines.collect::<Result<String>>()?)
            }
        };
        let line = format!("{}    {declaration};\n", comment(&doc(&field.attrs), "    "));
        match is_pointer_padding(field) {
            true => text += &format!("#ifndef HSA_LARGE_MODEL\n{line}#endif\n"),
            false => text += &line,
        }
    }
    Ok(format!("{text}}} {name};"))
}

pub fn enumeration(item: &ItemEnum) -> String {
    let mut body = String::new();
    for variant in &item.variants {
        let (_, value) = variant.discriminant.as_ref().expect("the macro demands a value");
        body += &comment(&doc(&variant.attrs), "    ");
        body += &format!("    {} = {},\n", variant.ident, expression(value));
    }
    // ISO C wants enumerators to fit an int.
    let opening = if body.contains("0x80000000") {
        "__extension__ typedef enum"
    } else {
        "typedef enum AQLITE_32_BITS"
    };
    format!("{opening} {{\n{body}}} {};", item.ident)
}

pub fn api_table(table: &ItemEnum) -> String {
    let field = |entry: &String| format!("    __typeof__({entry}) *{entry}_fn;\n");
    let fields: String = table_entries(table).iter().map(field).collect();
    format!("typedef struct {0} {{\n    ApiTableVersion version;\n{fields}}} {0};", table.ident)
}
