use super::{node, properties};
use aqlite_core::amdgpu::{Chip, Link, MemoryBank, Node, Selector, property};

#[test]
fn chips_print_their_processor_names() {
    for (version, name) in
        [(90010, "gfx90a"), (90402, "gfx942"), (100300, "gfx1030"), (120001, "gfx1201")]
    {
        assert_eq!(Chip::from_version(version).unwrap().to_string(), name);
    }
    for unknown in [0, 80003, 110004, 120500, 130000] {
        assert_eq!(Chip::from_version(unknown), None);
    }
}

#[test]
fn a_property_is_found_by_its_whole_name() {
    let text = b"sdma_fw_version 7\nfw_version2 8\nfw_version 9\nunique_id 18446744073709551615\n";
    assert_eq!(property(text, "fw_version"), Some(9));
    assert_eq!(property(text, "unique_id"), Some(u64::MAX));
    assert_eq!(property(text, "fw"), None);
    assert_eq!(property(b"4660\n", ""), Some(4660));
    assert_eq!(property(b"count x\n\xff\n", "count"), None);
}

#[test]
fn a_node_counts_over_all_its_dies() {
    let node = node(90402, 304, 32, 8);
    assert_eq!((node.compute_units, node.shader_engines, node.dies), (304, 32, 8));
    assert_eq!((node.waves_per_unit, node.group_memory_bytes), (32, 65536));
}

#[test]
fn a_node_with_a_senseless_count_is_refused() {
    let good = properties(110000, 96, 6, 1);
    for name in ["simd_count", "simd_per_cu", "array_count", "simd_arrays_per_engine", "capability"]
    {
        for value in ["0", "", "4294967296"] {
            let line = good.lines().find(|line| line.starts_with(&format!("{name} "))).unwrap();
            let bad = good.replace(line, &format!("{name} {value}"));
            assert_eq!(Node::parse(bad.as_bytes()), None, "{name} {value}");
        }
    }
    assert_eq!(Node::parse(good.replace("num_xcc 1\n", "").as_bytes()).unwrap().dies, 1);
}

#[test]
fn banks_and_links() {
    let bank = MemoryBank::parse(b"heap_type 2\nsize_in_bytes 17163091968\n").unwrap();
    assert_eq!((bank.bytes, bank.host_visible), (17163091968, false));
    assert_eq!(MemoryBank::parse(b"heap_type 0\nsize_in_bytes 1\n"), None);

    let link = Link::parse(b"type 2\nnode_to 3\nflags 29\n").unwrap();
    assert_eq!((link.to_node, link.xgmi, link.atomics, link.peer_dma), (3, false, false, false));
    let link = Link::parse(b"type 11\nnode_to 0\nflags 1\n").unwrap();
    assert!(link.xgmi && link.atomics && link.peer_dma && link.coherent);
    let text =
        b"node_to 1\nmin_latency 1\nmax_latency 2\nmin_bandwidth 3\nmax_bandwidth 4\nflags 3\n";
    let link = Link::parse(text).unwrap();
    assert_eq!((link.latency, link.bandwidth, link.coherent), ([1, 2], [3, 4], false));
}

#[test]
fn visible_devices_are_named_by_position_or_id() {
    let ids = [0xabcd_0000_0000_0001, 0xabce_0000_0000_0002, 0];
    let found = |list: &str| -> Vec<_> {
        Selector::list(list.as_bytes()).map(|entry| entry.find(ids.into_iter())).collect()
    };
    assert_eq!(found("2, 0"), [Some(2), Some(0)]);
    assert_eq!(found("GPU-abce000000000002,gpu-ABCD"), [Some(1), Some(0)]);
    assert_eq!(found("3,-1,,x,GPU-abc,GPU-,GPU-0,GPU-0abcd000000000001"), [None; 8]);
}
