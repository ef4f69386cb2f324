//! Code objects, executables and their services, on objects built field by field.

mod executables;
mod hostcall;
mod loading;
mod metadata;
mod mutation;
mod printf;
mod targets;
