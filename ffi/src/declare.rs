//! Macros that declare C's types. The header generator reads their bodies.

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

/// C structures: plain data with public fields, and `ZERO` for `{0}`.
macro_rules! c_structs {
    ($($(#[$attribute:meta])* struct $name:ident {
        $($(#[$field_attribute:meta])* $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$attribute])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name { $($(#[$field_attribute])* pub $field: $type,)* }

        impl $name {
            // SAFETY: the compiler refuses a constant whose value is not valid for its type.
            pub const ZERO: Self = unsafe { core::mem::zeroed() };
        }
        const _: $name = $name::ZERO;
    )*};
}

/// Opaque handles: structures of one 64-bit field.
macro_rules! c_handles {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {
        c_structs! { $($(#[$doc])* #[derive(PartialEq, Eq)] struct $name { handle: u64, })* }
    };
}

/// A structure that C fills in. It gains a first field, `size`: see `growing.rs`.
macro_rules! c_growing {
    ($(#[$doc:meta])* struct $name:ident { $($fields:tt)* }) => {
        c_structs! { $(#[$doc])* struct $name { size: u32, $($fields)* } }

        // SAFETY: it starts with its size, and `ZERO` shows that zero is valid for each field.
        unsafe impl crate::growing::Growing for $name {}
    };
}

/// A Rust type that C stores, and sees as opaque 64-bit words. Programs compile their number in, so
/// there is room to spare for later versions.
macro_rules! c_storage {
    ($(#[doc = $doc:literal])* #[room(words = $words:literal $(, align = $align:literal)?)]
    type $name:ident = $type:ty;) => {
        $(#[doc = $doc])*
        pub type $name = $type;

        const _: () = {
            #[repr(C $(, align($align))?)]
            struct Room([u64; $words]);
            assert!(size_of::<$name>() <= size_of::<Room>());
            assert!(align_of::<$name>() <= align_of::<Room>());
        };
    };
}

/// The minor versions of an extension's table of calls. Each lists what it adds to the one before.
macro_rules! c_tables {
    ($(enum $version:ident { $($call:ident,)* })*) => {
        /// Writes as much of the table as fits `length` bytes, or else that of version 1.`minor`.
        pub fn write_table(minor: u16, length: Option<usize>, table: Info) -> hsa_status_t {
            let added = [$([$(stringify!($call)),*].len()),*];
            let whole = || added.iter().take(usize::from(minor) + 1).sum();
            let count = length.map_or_else(whole, |bytes| bytes / size_of::<*const ()>());
            table.array().set_all([$($($call as *const (),)*)*].into_iter().take(count))
        }
    };
}

/// The header's text for a type that Rust cannot spell. It replaces the text of an earlier Rust item
/// of the same name.
macro_rules! c_text {
    ($name:ident, $text:literal) => {};
}
