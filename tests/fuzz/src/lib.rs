//! The checks that the fuzz targets share with the seeded mutation tests.

#[path = "../../src/code_object/exercise.rs"]
pub mod exercise;
