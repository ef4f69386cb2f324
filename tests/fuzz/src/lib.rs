//! The checks that the fuzz targets share with the seeded mutation tests.

#[path = "../../src/code_object/mod.rs"]
pub mod code_object;
pub mod link;
#[path = "../../src/packets/mod.rs"]
pub mod packets;
