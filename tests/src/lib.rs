//! Helpers shared by the integration tests.

pub mod c;
pub mod code_object;
pub mod driver_model;
pub mod observe;
pub mod packets;
pub mod process;

/// Makes things until one is refused.
pub fn all_of<T, E>(mut make: impl FnMut() -> Result<T, E>) -> (Vec<T>, E) {
    let mut made = Vec::new();
    loop {
        match make() {
            Ok(thing) => made.push(thing),
            Err(cause) => return (made, cause),
        }
    }
}

/// Compiles and runs the Rust in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../docs/rust.md")]
    struct Guide;
    #[doc = include_str!("../../docs/rings.md")]
    struct Rings;
    #[doc = include_str!("../../docs/streams.md")]
    struct Streams;
    #[doc = include_str!("../../docs/sampling.md")]
    struct Sampling;
    #[doc = include_str!("../../README.md")]
    struct Readme;
}
