#![no_main]

use aqlite_core::abi::Grid;
use aqlite_core::amdgpu::{ContextSave, Link, MemoryBank, Node, Scratch, Selector};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    _ = (MemoryBank::parse(text), Link::parse(text));
    for selector in Selector::list(text) {
        let found = selector.find([0, 0xAB12, u64::MAX].into_iter());
        assert!(found.is_none_or(|position| position < 3));
    }
    // Whatever is accepted must be safe to compute sizes from.
    if let Some(node) = Node::parse(text) {
        _ = ContextSave::of(&node);
        for (private_bytes, budget) in [(1, 1 << 20), (node.clock_mhz, node.unique_id)] {
            let Ok(full) = Scratch::full(&node, private_bytes, 64) else { continue };
            let grid = Grid::new_1d(1 << 20, 256);
            for scratch in [full, full.for_dispatch(&node, grid, 64)] {
                let fitting = scratch.within(&node, budget, grid, 64);
                assert!(fitting.is_none_or(|it| it.bytes(&node) <= budget));
            }
        }
    }
});
