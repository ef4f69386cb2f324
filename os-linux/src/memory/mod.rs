//! Memory for tables, rings and allocations.
