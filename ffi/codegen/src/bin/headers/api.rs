//! Reads the C API out of the Rust source.

use crate::context::Context;
use crate::layout::{Shape, is_pointer_padding};
use crate::spelling::{Options, all, table_entries};
use crate::{c, features};
use proc_macro2::TokenStream;
use quote::format_ident;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::{fs, io};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, ForeignItemFn, Ident, Item, ItemEnum, ItemMacro, Lit, LitStr, Meta};
use syn::{Field, ItemStruct, Signature, Token, Type, parse_quote};

/// A type or constant.
pub struct Definition {
    pub name: String,
    pub doc: Vec<String>,
    /// The C text that defines it.
    pub text: String,
    pub kind: Kind,
}

impl Definition {
    /// The lines of its text that are not comments.
    pub fn code(&self) -> impl Iterator<Item = &str> {
        self.text.lines().map(str::trim).filter(|line| !line.starts_with(['/', '*']))
    }
}

pub enum Kind {
    /// With the names of its enumerators.
    Enum(Vec<String>),
    /// With the names of its fields.
    Struct(Vec<String>),
    Constant,
    Other,
}

/// An exported symbol.
pub struct Function {
    pub name: String,
    /// Empty for all but the first memory order of a call.
    pub doc: Vec<String>,
    pub context: Context,
    pub prototype: String,
    /// The first line of the documentation of the module that holds it.
    pub family: String,
    pub supported: bool,
    /// What the library must have been built with, as a condition of the C preprocessor.
    pub needs: Option<String>,
}

#[derive(Default)]
pub struct Api {
    pub definitions: Vec<Definition>,
    pub functions: Vec<Function>,
    /// By the name of the type.
    pub shapes: HashMap<String, Shape>,
    /// The names that AMD's released headers lack, or give another value.
    pub newer: HashSet<String>,
    /// The type of a pointer to each call, for the extensions' tables.
    pointers: HashMap<String, Type>,
    /// What the module that is being read needs.
    needs: Option<String>,
}

impl Api {
    /// Reads the module at `path` and those within it, but for the freestanding library's, which
    /// has a header of its own.
    pub fn add_module(&mut self, path: &Path) -> io::Result<()> {
        let failed = |error| io::Error::other(format!("{}: {error}", path.display()));
        let file = syn::parse_file(&fs::read_to_string(path)?).map_err(failed)?;
        self.read_file(&file).map_err(failed)?;
        for item in &file.items {
            let Item::Mod(module @ syn::ItemMod { content: None, .. }) = item else { continue };
            let folder = path.with_file_name(module.ident.to_string());
            let inner =
                if folder.is_dir() { folder.join("mod.rs") } else { folder.with_extension("rs") };
            let needs = features::condition(&module.attrs).or(self.needs.clone());
            let outer = std::mem::replace(&mut self.needs, needs);
            if module.ident != "freestanding" {
                self.add_module(&inner)?;
            }
            self.needs = outer;
        }
        Ok(())
    }

    fn read_file(&mut self, file: &syn::File) -> syn::Result<()> {
        let family = doc(&file.attrs).first().cloned().unwrap_or_default();
        for item in &file.items {
            match item {
                Item::Fn(item) => {
                    if let Some(arguments) = export_arguments(&item.attrs) {
                        self.add_function(&item.sig, arguments, &item.attrs, &family, true)?;
                    }
                }
                Item::Struct(item) if is_c_name(&item.ident) => self.add_structure(item)?,
                // In Rust a status is a `Result`; C gets the enumeration of the same name.
                Item::Type(item) if is_c_name(&item.ident) && item.ident != "hsa_status_t" => {
                    let text = format!("typedef {};", c::declare(&item.ty, &item.ident)?);
                    self.define(&item.ident, &item.attrs, text, Kind::Other);
                    self.shapes.insert(item.ident.to_string(), Shape::Alias(item.ty.clone()));
                }
                Item::Union(item) => {
                    let fields = item.fields.named.iter().cloned().collect();
                    self.shapes.insert(item.ident.to_string(), Shape::Union(fields));
                }
                Item::Const(item) if is_c_name(&item.ident) => {
                    let text = format!("#define {} {}", item.ident, c::expression(&item.expr));
                    self.define(&item.ident, &item.attrs, text, Kind::Constant);
                }
                Item::Macro(item) => self.read_macro(item, &family)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn read_macro(&mut self, item: &ItemMacro, family: &str) -> syn::Result<()> {
        let body = &item.mac;
        match body.path.segments.last().map(|last| last.ident.to_string()).as_deref() {
            Some("c_enums" | "statuses") => {
                for mut item in body.parse_body_with(all::<ItemEnum>)? {
                    spread_age(item.variants.iter_mut().map(|variant| &mut variant.attrs));
                    item.variants
                        .iter()
                        .for_each(|variant| self.note_age(&variant.ident, &variant.attrs));
                    let names = item.variants.iter().map(|variant| variant.ident.to_string());
                    let kind = Kind::Enum(names.collect());
                    self.define(&item.ident, &item.attrs, c::enumeration(&item), kind);
                    self.shapes
                        .insert(item.ident.to_string(), Shape::Alias(syn::parse_quote!(u32)));
                }
            }
            Some("c_handles") => {
                let parser = Punctuated::<syn::Variant, Token![,]>::parse_terminated;
                for syn::Variant { attrs, ident, .. } in body.parse_body_with(parser)? {
                    self.add_structure(&parse_quote!(#(#attrs)* struct #ident { handle: u64 }))?;
                }
            }
            Some("c_structs") => {
                for item in body.parse_body_with(all::<ItemStruct>)? {
                    self.add_structure(&item)?;
                }
            }
            Some("c_growing") => {
                let ItemStruct { attrs, ident, fields, .. } = body.parse_body()?;
                let doc = format!("`sizeof({ident})`, so that later versions can add fields.");
                let fields = fields.iter();
                self.add_structure(&parse_quote! {
                    #(#attrs)* struct #ident { #[doc = #doc] size: u32, #(#fields),* }
                })?;
            }
            Some("c_storage") => {
                let syn::ItemType { attrs, ident, .. } = body.parse_body()?;
                let words = syn::Index::from(number(&attrs, "room", "words").expect("a size"));
                self.add_structure(
                    &parse_quote!(#(#attrs)* struct #ident { opaque: [u64; #words] }),
                )?;
            }
            Some("c_tables") => {
                let mut fields: Vec<Field> = Vec::new();
                for ItemEnum { ident, variants, .. } in body.parse_body_with(all::<ItemEnum>)? {
                    for call in variants.iter().map(|variant| &variant.ident) {
                        let pointer = self.pointers.get(&call.to_string());
                        let pointer =
                            pointer.ok_or(syn::Error::new(call.span(), "no such call above"))?;
                        fields.push(parse_quote!(#call: #pointer));
                    }
                    self.add_structure(&parse_quote!(struct #ident { #(#fields),* }))?;
                }
            }
            Some("c_text") => {
                let (name, text) = body.parse_body_with(|input: ParseStream| {
                    Ok((
                        input.parse::<Ident>()?,
                        (input.parse::<Token![,]>()?, input.parse::<LitStr>()?).1,
                    ))
                })?;
                // The Rust item's documentation stays.
                let mut earlier =
                    self.definitions.extract_if(.., |definition| name == definition.name);
                let doc = earlier.next().map(|definition| definition.doc).unwrap_or_default();
                drop(earlier);
                let attributes: Vec<Attribute> =
                    doc.iter().map(|line| syn::parse_quote!(#[doc = #line])).collect();
                self.define(&name, &attributes, text.value().trim().into(), Kind::Other);
            }
            Some("unsupported") => {
                let mut items = body.parse_body_with(all::<ForeignItemFn>)?;
                spread_age(items.iter_mut().map(|item| &mut item.attrs));
                for mut item in items {
                    item.sig.output = parse_quote!(-> hsa_status_t);
                    self.add_function(&item.sig, quote::quote!(locks), &item.attrs, family, false)?;
                }
            }
            Some("api_tables") => {
                for table in body.parse_body_with(all::<ItemEnum>)? {
                    let fields = table_entries(&table).into_iter().map(|entry| entry + "_fn");
                    let kind = Kind::Struct(fields.collect());
                    self.define(&table.ident, &table.attrs, c::api_table(&table), kind);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn add_structure(&mut self, item: &ItemStruct) -> syn::Result<()> {
        let mut fields: Vec<Field> = Vec::new();
        for Field { attrs, ident, ty, .. } in &item.fields {
            let name = ident.as_ref().expect("a C field has a name");
            self.note_age(name, attrs);
            let parts = c::split(name, ty, format_ident!("{name}_data")).into_iter();
            fields.extend(parts.map(|(name, ty)| parse_quote!(#(#attrs)* #name: #ty)));
        }
        let (ItemStruct { attrs, ident, .. }, shapes) = (item, &self.shapes);
        let align = number(attrs, "room", "align").unwrap_or(1);
        let text = c::structure(&parse_quote!(struct #ident { #(#fields),* }), align, shapes)?;
        let names = (fields.iter().filter(|field| !is_pointer_padding(field)))
            .flat_map(|field| c::members(field, shapes).unwrap_or(std::slice::from_ref(field)))
            .filter_map(|field| Some(field.ident.as_ref()?.unraw().to_string()));
        let kind = Kind::Struct(names.collect());
        self.shapes.insert(ident.to_string(), Shape::Struct { fields, align });
        self.define(ident, attrs, text, kind);
        Ok(())
    }

    fn note_age(&mut self, name: &Ident, attributes: &[Attribute]) {
        let doc = doc(attributes).join(" ");
        if doc.contains("Newer than ROCm 7.2") || doc.contains("Since ROCm 7.14") {
            self.newer.insert(name.to_string());
        }
    }

    fn define(&mut self, name: &Ident, attributes: &[Attribute], text: String, kind: Kind) {
        self.note_age(name, attributes);
        self.definitions.push(Definition {
            name: name.to_string(),
            doc: doc(attributes),
            text,
            kind,
        });
    }

    fn add_function(
        &mut self,
        signature: &Signature,
        arguments: TokenStream,
        attributes: &[Attribute],
        family: &str,
        supported: bool,
    ) -> syn::Result<()> {
        self.note_age(&signature.ident, attributes);
        let mut doc = doc(attributes);
        let (options, signature): (Options, _) = (syn::parse2(arguments)?, &mut signature.clone());
        options.complete(signature);
        for spelling in options.spellings(signature) {
            let parameters = c::parameters(&spelling.parameters(signature));
            let (names, types): (Vec<_>, Vec<_>) = parameters.iter().cloned().unzip();
            let output = &signature.output;
            let pointer = parse_quote!(extern "C" fn(#(#names: #types),*) #output);
            self.pointers.insert(spelling.name.clone(), pointer);
            if options.no_symbol {
                continue;
            }
            self.functions.push(Function {
                prototype: c::prototype(&spelling.name, &parameters, &signature.output)?,
                name: spelling.name,
                doc: std::mem::take(&mut doc),
                context: options.context,
                family: family.into(),
                supported,
                needs: features::condition(attributes).or(self.needs.clone()),
            });
        }
        Ok(())
    }
}

/// Repeats "Newer than ROCm 7.2" from an item that says so of all that follow it.
fn spread_age<'a>(items: impl Iterator<Item = &'a mut Vec<Attribute>>) {
    const ONWARD: &str = "Newer than ROCm 7.2, as are all that follow.";
    for attributes in items.skip_while(|attributes| doc(attributes) != [ONWARD]) {
        attributes.retain(|attribute| doc(std::slice::from_ref(attribute)) != [ONWARD]);
        attributes.insert(0, parse_quote!(#[doc = "Newer than ROCm 7.2."]));
    }
}

/// The `N` of `#[attribute(key = N)]`.
fn number(attributes: &[Attribute], attribute: &str, key: &str) -> Option<usize> {
    let found = attributes.iter().find(|found| found.path().is_ident(attribute))?;
    let pairs =
        found.parse_args_with(Punctuated::<syn::MetaNameValue, Token![,]>::parse_terminated);
    c::expression(&pairs.ok()?.iter().find(|pair| pair.path.is_ident(key))?.value).parse().ok()
}

fn is_c_name(name: &Ident) -> bool {
    let name = name.to_string().to_lowercase();
    ["hsa_", "amd_", "aqlite_"].iter().any(|prefix| name.starts_with(prefix))
}

/// Whether a name is aqlite's own rather than HSA's or AMD's.
pub fn is_own(name: &str) -> bool {
    name.to_lowercase().starts_with("aqlite_")
}

fn export_arguments(attributes: &[Attribute]) -> Option<TokenStream> {
    match &attributes.iter().find(|attribute| attribute.path().is_ident("export"))?.meta {
        Meta::List(list) => Some(list.tokens.clone()),
        _ => Some(TokenStream::new()),
    }
}

/// The lines of a doc comment, up to its first heading.
pub fn doc(attributes: &[Attribute]) -> Vec<String> {
    let line = |attribute: &Attribute| match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) if attribute.path().is_ident("doc") => {
            Some(text.value().trim().to_owned())
        }
        _ => None,
    };
    let lines = attributes.iter().filter_map(line);
    let mut lines: Vec<_> = lines.take_while(|line| !line.starts_with("# ")).collect();
    lines.pop_if(|line| line.is_empty());
    lines
}
