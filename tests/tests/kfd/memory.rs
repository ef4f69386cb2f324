use super::{start, start_with};
use aqlite_os_linux::kfd::{Location, MemoryKind, SharedRange, SvmAccess, SvmChange, SvmFlags};
use aqlite_os_linux::{Condition, Config, Error};
use aqlite_tests::driver_model::{CHIPS, Machine};

const KINDS: [MemoryKind; 5] = [
    MemoryKind::Vram,
    MemoryKind::CoherentVram,
    MemoryKind::Host,
    MemoryKind::Kernarg,
    MemoryKind::CachedHost,
];

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

#[test]
fn every_kind_of_memory_holds_what_is_written() {
    let variants = ["small-bar", "no-atomics", "no-sdma"].map(|options| ("gfx1100", options));
    for (chip, options) in CHIPS.map(|chip| (chip, "")).into_iter().chain(variants) {
        Machine::new(chip).options(options).run(|model| {
            let (_runtime, gpu) = start();
            // More than both halves of the staging buffer.
            let data = pattern((2 << 20) + 4099);
            for kind in KINDS {
                let mut buffer = gpu.allocate(kind, data.len() + 6).unwrap();
                buffer.fill(&[0xEE]).unwrap();
                buffer.write(3, &data).unwrap();
                let expected = [&[0xEE; 3], &data[..], &[0xEE; 3]].concat();
                assert!(model.read(0, buffer.address(), buffer.len()).unwrap() == expected);
                let mut back = vec![0; data.len()];
                buffer.read(3, &mut back).unwrap();
                assert!(back == data, "{kind:?}");
                let is_vram = matches!(kind, MemoryKind::Vram | MemoryKind::CoherentVram);
                assert_eq!(buffer.as_mut_slice().map(|bytes| bytes[0] = 7).is_none(), is_vram);
                let first = model.read(0, buffer.address(), 1).unwrap();
                assert_eq!(first, [if is_vram { 0xEE } else { 7 }]);
            }
        });
    }
}

#[test]
fn any_pattern_fills_any_length() {
    Machine::new("gfx942").options("small-bar").run(|model| {
        let (_runtime, gpu) = start();
        for (period, len) in [(1, 4096), (2, 6), (3, 12), (4, 20_000), (8, 8), (128, 100_001)] {
            let mut buffer = gpu.allocate(MemoryKind::Vram, len).unwrap();
            let unit: Vec<u8> = (1..=period).collect();
            buffer.fill(&unit).unwrap();
            let bytes = model.read(0, buffer.address(), len).unwrap();
            assert!(bytes.iter().eq(unit.iter().cycle().take(len)), "{period}");
            assert_eq!(buffer.fill(&[]), Err(Error::InvalidArgument));
        }
    });
}

#[test]
fn bad_sizes_and_ranges_are_refused() {
    Machine::new("gfx1100").tolerant().run(|model| {
        let (_runtime, gpu) = start();
        // An empty block is kept.
        drop(gpu.allocate(MemoryKind::Vram, 1));
        let before = model.held();
        assert_eq!(gpu.allocate(MemoryKind::Vram, 0).err(), Some(Error::InvalidArgument));
        for too_much in [gpu.available_vram().unwrap() as usize + (1 << 30), usize::MAX] {
            assert_eq!(gpu.allocate(MemoryKind::Vram, too_much).err(), Some(Error::OutOfMemory));
        }
        let mut buffer = gpu.allocate(MemoryKind::Vram, 10).unwrap();
        assert_eq!(buffer.write(8, &[0; 3]), Err(Error::InvalidArgument));
        assert_eq!(buffer.read(usize::MAX, &mut [0; 2]), Err(Error::InvalidArgument));
        assert_eq!(buffer.as_slice(), None);
        drop(buffer);
        assert_eq!(model.held(), before);
    });
}

#[test]
fn the_same_pages_can_be_pinned_twice_for_every_gpu() {
    Machine::new("gfx90a,gfx1100").options("no-svm").run(|model| {
        let (_runtime, gpu) = start();
        let mut memory = pattern(10_000);
        let (first, second) = memory.split_at_mut(5001);
        let (first, second) = (gpu.pin(first).unwrap(), gpu.pin(second).unwrap());
        assert_eq!(model.read(1, first.address() + 5000, 1).unwrap(), [(5000 % 251) as u8]);
        assert!(model.write(0, second.address(), &[0xFF]));
        let address = second.address();
        drop((first, second));
        assert_eq!(memory[5001], 0xFF);
        assert_eq!(model.read(0, address, 1), None);
    });
}

#[test]
fn peers_share_vram_where_they_are_linked_and_copy_through_the_host_elsewhere() {
    for (options, linked) in [("xgmi", true), ("", true), ("no-peers", false), ("small-bar", false)]
    {
        Machine::new("gfx90a,gfx90a").options(options).run(|model| {
            let (runtime, owner) = start();
            let peer = runtime.gpus().nth(1).unwrap();
            let data = pattern(5 << 20);
            let mut source = owner.allocate(MemoryKind::Vram, data.len()).unwrap();
            source.write(0, &data).unwrap();
            assert_eq!(model.read(1, source.address(), 1), None);
            assert_eq!(peer.can_reach(&owner), linked);
            assert_eq!(source.share_with(&peer).is_ok(), linked);
            assert_eq!(model.read(1, source.address(), 1).is_some(), linked);

            let mut copy = peer.allocate(MemoryKind::Vram, data.len() + 1).unwrap();
            copy.copy_from(1, &source).unwrap();
            assert!(model.read(1, copy.address() + 1, data.len()).unwrap() == data);
            let on_xgmi =
                model.log().all("create_queue").iter().any(|queue| queue.number("type") == 3);
            assert_eq!(on_xgmi, options == "xgmi");
        });
    }
}

#[test]
fn shared_virtual_memory_is_granted_prefetched_and_described() {
    Machine::new("gfx90a").run(|model| {
        let (_runtime, gpu) = start();
        let (memory, id) = (pattern(1 << 20), gpu.info().driver_id);
        let range = SharedRange::new(gpu.info(), &memory[..]).unwrap();
        assert_eq!(model.read(0, memory.as_ptr() as u64, 1), None);
        let changes = [
            SvmChange::Access(id, SvmAccess::InPlace),
            SvmChange::Prefetch(Location::Gpu(id)),
            SvmChange::Prefer(Location::Host),
            SvmChange::Set(SvmFlags::READ_ONLY),
            SvmChange::Clear(SvmFlags::COHERENT),
            SvmChange::Granularity(4),
        ];
        range.change(&changes).unwrap();
        assert!(model.read(0, memory.as_ptr() as u64, memory.len()).unwrap() == memory);
        let state = range.state().unwrap();
        assert_eq!((state.prefetched, state.preferred), (Location::Gpu(id), Location::Host));
        assert_eq!((state.access, state.granularity), (SvmAccess::InPlace, 4));
        assert!(
            state.set.contains(SvmFlags::READ_ONLY) && state.clear.contains(SvmFlags::COHERENT)
        );
        assert_eq!(SharedRange::new(gpu.info(), &memory[..0]).err(), Some(Error::InvalidArgument));
    });
    Machine::new("gfx90a").options("no-svm").run(|_| {
        assert_eq!(SharedRange::new(start().1.info(), &[0u8][..]).err(), Some(Error::Unsupported));
    });
}

#[test]
fn in_poll_mode_a_handler_may_stage_a_copy_inside_another() {
    Machine::new("gfx1100").options("small-bar").run(|_| {
        let mut config = Config::new();
        config.poll_mode = true;
        let ((runtime, gpu), data) = (start_with(&config), pattern(16 << 20));
        let [mut outer, mut inner] =
            [(); 2].map(|()| gpu.allocate(MemoryKind::Vram, data.len()).unwrap());
        inner.write(0, &data[..100]).unwrap();
        let (sender, seen) = std::sync::mpsc::channel();
        let read = Box::new(move || {
            let mut bytes = [0; 100];
            sender.send(inner.read(0, &mut bytes).map(|()| bytes)).is_err()
        });
        runtime
            .add_handler(&runtime.signal(0).unwrap(), Condition::Equal, 0, move |_| read())
            .unwrap();
        outer.write(0, &data).unwrap();
        assert_eq!(seen.try_recv().unwrap().unwrap(), data[..100]);
    });
}
