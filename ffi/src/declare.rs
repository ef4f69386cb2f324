//! Macros for the C types that Rust has no syntax for. The header generator reads their bodies.

/// C enumerations: each is a `u32` with a constant for each enumerator.
macro_rules! c_enums {
    ($($(#[$doc:meta])* enum $name:ident {
        $($(#[$enumerator_doc:meta])* $enumerator:ident = $value:expr,)*
    })*) => {$(
        $(#[$doc])*
        pub type $name = u32;
        $($(#[$enumerator_doc])* #[allow(dead_code)] pub const $enumerator: $name = $value;)*
    )*};
}

/// Opaque handles: structures of one 64-bit field.
macro_rules! c_handles {
    ($($name:ident),* $(,)?) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub struct $name {
            pub handle: u64,
        }
    )*};
}

/// Versions of a table of functions. Each lists what it adds to the end of the one before.
macro_rules! c_growing_tables {
    (@after [$($earlier:tt)*]) => {};
    (@after [$($earlier:tt)*] struct $name:ident { $($field:ident: $type:ty,)* } $($later:tt)*) => {
        #[repr(C)]
        pub struct $name { $($earlier)* $(pub $field: $type,)* }
        c_growing_tables!(@after [$($earlier)* $(pub $field: $type,)*] $($later)*);
    };
    ($($tables:tt)*) => { c_growing_tables!(@after [] $($tables)*); };
}

/// The header's text for a type with bit-fields or anonymous members. It replaces the text of an
/// earlier Rust item of the same name.
macro_rules! c_text {
    ($name:ident, $text:literal) => {};
}
