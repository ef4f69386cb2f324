use super::{node, properties};
use aqlite_core::Error;
use aqlite_core::abi::{AmdQueue, Grid};
use aqlite_core::amdgpu::{ClockMap, ClockPair, ContextSave, CuMask, Node, Scratch};
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::IntoBytes;

fn sizes(node: &Node) -> (u32, u32, u32, usize) {
    let save = ContextSave::of(node);
    (save.control_stack_bytes, save.die_bytes, save.debugger_bytes, save.total_bytes)
}

#[test]
fn context_save_sizes_are_the_drivers() {
    assert_eq!(sizes(&node(90010, 104, 8, 1)), (0x9000, 0x3C91000, 0x20000, 0x3CB1000));
    assert_eq!(sizes(&node(90402, 304, 32, 8)), (0x3000, 0x1621000, 0xBE00, 0xB167000));
    assert_eq!(sizes(&node(100300, 80, 4, 1)), (0x7000, 0x1A97000, 0x14000, 0x1AAB000));
    assert_eq!(sizes(&node(110000, 96, 6, 1)), (0xA000, 0x2BEA000, 0x18000, 0x2C02000));
    assert_eq!(sizes(&node(120001, 64, 4, 1)), (0x7000, 0x1D47000, 0x10000, 0x1D57000));
}

#[test]
fn sizes_that_the_driver_publishes_win() {
    let text = properties(110000, 96, 6, 1) + "cwsr_size 1048576\nctl_stack_size 8192\n";
    let node = Node::parse(text.as_bytes()).unwrap();
    assert_eq!(sizes(&node), (0x2000, 0x100000, 0x18000, 0x118000));
}

#[test]
fn each_dies_header_points_past_the_last_die() {
    let save = ContextSave::of(&node(90402, 304, 32, 8));
    assert_eq!(save.headers(0, 0).count(), 8);
    for (offset, header) in save.headers(0x1234, 7) {
        let word =
            |at: usize| u32::from_le_bytes(header.as_bytes()[at..at + 4].try_into().unwrap());
        assert_eq!(offset + word(16) as usize, 8 * 0x1621000);
        assert_eq!([word(20), word(24), word(32)], [8 * 0xBE00, 0x1234, 7]);
    }
}

/// The size register, the descriptor, and the bytes for each lane of a wide wave.
fn installed(node: &Node, scratch: Scratch) -> (u32, [u32; 4], u32) {
    let queue = AmdQueue::zeroed();
    scratch.install(node, 0x7f12_3456_0000, &queue);
    (
        queue.compute_tmpring_size.load(Relaxed),
        queue.scratch_descriptor.each_ref().map(|word| word.load(Relaxed)),
        queue.scratch_lane_bytes.load(Relaxed),
    )
}

#[test]
fn scratch_fills_the_gpu_when_the_budget_allows() {
    let mi300 = node(90402, 304, 32, 8);
    let scratch = Scratch::full(&mi300, 1024, 64).unwrap();
    assert_eq!(scratch.bytes(&mi300), 640 << 20);
    let descriptor = [0x3456_0000, 0x8000_7f12, 80 << 20, 0x00EA_4FAC];
    assert_eq!(installed(&mi300, scratch), (64 << 12 | 1280, descriptor, 1024));

    let navi = node(110000, 96, 6, 1);
    let scratch = Scratch::full(&navi, 100, 32).unwrap();
    let descriptor = [0x3456_0000, 0x4000_7f12, 13 * 256 * 3072, 0x2081_4FAC];
    assert_eq!(installed(&navi, scratch), (13 << 12 | 512, descriptor, 52));
    assert_eq!(installed(&navi, Scratch::NONE).0, 0);
}

#[test]
fn scratch_runs_fewer_waves_within_a_budget_or_is_refused() {
    for node in [
        node(90010, 110, 8, 1),
        node(90402, 304, 32, 8),
        node(100300, 80, 4, 1),
        node(120001, 64, 4, 1),
    ] {
        for budget in [64 << 20, 1 << 30, u64::MAX] {
            for private in [4, 1000, 16 << 10, 100 << 10] {
                let wave = u64::from(private * node.wave_lanes).next_multiple_of(1024);
                let least = wave * u64::from(1024 / node.wave_lanes * node.shader_engines);
                let full = Scratch::full(&node, private, node.wave_lanes).unwrap();
                let widest = Grid::new_1d(1024, 1024);
                let Some(scratch) = full.within(&node, budget, widest, node.wave_lanes) else {
                    assert!(least > budget);
                    continue;
                };
                let (register, descriptor, _) = installed(&node, scratch);
                let (waves, granules) = (u64::from(register & 0xFFF), u64::from(register >> 12));
                let used = match node.chip.generation() {
                    12 => waves * granules * 256 * u64::from(node.shader_engines),
                    _ => waves * granules * 1024,
                };
                assert!(scratch.bytes(&node) <= budget);
                assert!(0 < used && used <= u64::from(descriptor[2]));
            }
        }
        assert_eq!(Scratch::full(&node, u32::MAX, 64), Err(Error::ScratchTooLarge));
    }
}

#[test]
fn scratch_for_one_dispatch_has_slots_for_its_workgroups_alone() {
    let (mi300, navi) = (node(90402, 304, 32, 8), node(110000, 96, 6, 1));
    let slots = |node: &Node, grid: Grid| {
        let scratch = Scratch::full(node, 1024 / node.wave_lanes, node.wave_lanes).unwrap();
        scratch.for_dispatch(node, grid, node.wave_lanes).bytes(node) / 1024
    };
    assert_eq!(slots(&mi300, Grid::SINGLE), 32);
    assert_eq!(slots(&mi300, Grid::new_1d(304 * 256, 256)), 32 * 10 * 4);
    assert_eq!(slots(&mi300, Grid::new_2d([u32::MAX; 2], [8, 8])), 32 * 10 * 32);
    assert_eq!(slots(&navi, Grid::new_1d(32, 32)), 6 * 8);
}

#[test]
fn the_cu_mask_setting_is_read_as_rocr_reads_it() {
    let read = |text: &str, gpu: usize| {
        let (mask, is_well_formed) = CuMask::from_setting(text.as_bytes(), gpu);
        (mask.map(|mask| [mask.words()[0], mask.words()[1]]), is_well_formed)
    };
    assert_eq!(read("", 0), (None, true));
    assert_eq!(read("0,2-4,7:0-15,32-47; 5:0x337F", 3), (Some([0xFFFF, 0xFFFF]), true));
    assert_eq!(read("0,2-4,7:0-15,32-47; 5:0x337F", 1), (None, true));
    assert_eq!(read(" 1 : 0X3 0000 000c ;", 1), (Some([0xC, 3]), true));
    assert_eq!(read("0:0-99999999999999999999", 0), (Some([!0, !0]), true));
    for malformed in
        ["1:3;0", "1:3;0:", "1:3;0:0x0", "1:3;0:4-2", "1:3;0:1,1", "1:3;0-1:2", "1:3;0:0xg"]
    {
        assert_eq!(
            [read(malformed, 1), read(malformed, 0)],
            [(Some([8, 0]), false), (None, false)]
        );
    }
}

#[test]
fn the_clock_map_measures_the_rate_and_asks_for_fresh_pairs() {
    let pair = |ticks: u64| ClockPair { ticks, nanos: 5_000 + ticks * 40 };
    let mut map = ClockMap::default();
    map.record(pair(1_000));
    assert!(map.is_stale_for(1_000));
    map.record(pair(2_000));
    assert!(!map.is_stale_for(2_250) && map.is_stale_for(2_251));
    assert_eq!([500, 1_500, 2_200].map(|ticks| map.nanos(ticks)), [25_000, 65_000, 93_000]);

    map.record(pair(1 << 55));
    assert_eq!(map.nanos((1 << 54) + 3), pair((1 << 54) + 3).nanos);
    assert!(map.is_stale_for((1 << 55) + 2_000_000));
    assert_eq!(map.nanos(u64::MAX), u64::MAX);

    // A reset restarts the counter.
    map.record(ClockPair { ticks: 10, nanos: 1 << 62 });
    map.record(ClockPair { ticks: 20, nanos: (1 << 62) + 100 });
    assert_eq!(map.nanos(15), (1 << 62) + 50);
}
