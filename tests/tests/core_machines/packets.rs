use crate::bench::*;
use zerocopy::transmute;

fn words(packet: impl Into<Packet>) -> [u64; 8] {
    transmute!(packet.into())
}

const DONE: SignalHandle = SignalHandle(0xD0);

extern "C" fn never(_: &Marker, _: *const HsaQueue, _: u64) {
    unreachable!();
}

fn dispatch() -> KernelDispatch {
    KernelDispatch::new(KernelObject(0xC0DE), Grid::new_3d([7, 8, 9], [1, 2, 3]))
        .private_memory(0x10)
        .group_memory(0x20)
        .arguments(0xA0 as *const u8)
        .fences(FenceScope::Agent, FenceScope::System)
        .ordered()
        .completion(DONE)
}

#[test]
fn each_builder_gives_the_bytes_that_the_specification_asks_for() {
    let (a, b) = (SignalHandle(0xA), SignalHandle(0xB));
    assert_eq!(
        words(dispatch()),
        [
            0x0002_0001_0003_1302,
            0x7_0000_0003,
            0x9_0000_0008,
            0x20_0000_0010,
            0xC0DE,
            0xA0,
            0,
            0xD0
        ]
    );
    let call = AgentDispatch::new(0x8001, [1, 2, 3, 4]).returning(0xE0 as *mut u8);
    assert_eq!(words(call.completion(DONE)), [0x8001_1404, 0xE0, 1, 2, 3, 4, 0, 0xD0]);
    assert_eq!(words(Barrier::and([a, b, a, b, a])), [0x1403, 0xA, 0xB, 0xA, 0xB, 0xA, 0, 0]);
    assert_eq!(words(Barrier::or([b]).completion(DONE)), [0x1405, 0xB, 0, 0, 0, 0, 0, 0xD0]);
    let value = BarrierValue::new(a, Condition::Less, -2).masked(0xFF);
    assert_eq!(words(value), [0x2_1400, 0xA, -2i64 as u64, 0xFF, 2, 0, 0, 0]);
    let marker = Marker::new(never, [1, 2, 3, 4, 5, 6]);
    assert_eq!(words(marker), [0xFE_0000, marker.callback, 1, 2, 3, 4, 5, 6]);
    assert_eq!(words(VendorPacket::new(1, [5; 13]))[..2], [0x5_0001_1400, 0x5_0000_0005]);
}

#[test]
fn a_packet_decodes_to_the_type_that_it_was_built_as() {
    let (and, or) = (Barrier::and([DONE]), Barrier::or([DONE]));
    let (call, vendor) = (AgentDispatch::new(1, [2; 4]), VendorPacket::new(1, [2; 13]));
    let (value, marker) =
        (BarrierValue::new(DONE, Condition::Equal, 0), Marker::new(never, [9; 6]));
    assert_eq!(Packet::from(dispatch()).kind(), PacketKind::KernelDispatch(&dispatch()));
    assert_eq!(Packet::from(call).kind(), PacketKind::AgentDispatch(&call));
    assert_eq!(Packet::from(and).kind(), PacketKind::BarrierAnd(&and));
    assert_eq!(Packet::from(or).kind(), PacketKind::BarrierOr(&or));
    assert_eq!(Packet::from(value).kind(), PacketKind::BarrierValue(&value));
    assert_eq!(Packet::from(vendor).kind(), PacketKind::Vendor(&vendor));
    assert_eq!(Packet::from(marker).kind(), PacketKind::Marker(&marker));
}

#[test]
fn a_markers_last_word_is_no_completion_signal() {
    let mut packet = Packet::from(Marker::new(never, [9; 6]));
    packet.set_completion_signal(DONE);
    assert_eq!((packet.completion_signal(), words(packet)[7]), (SignalHandle::NONE, 9));
}

#[test]
fn debug_output_is_readable_even_for_malformed_packets() {
    let show = |packet: Packet| format!("{packet:?}");
    assert_eq!(
        show(dispatch().into()),
        "KernelDispatch { header: KernelDispatch(barrier, acquire Agent, release System), \
         kernel: 0xc0de, grid: Grid { dimensions: 3, size: [7, 8, 9], workgroup: [1, 2, 3] }, \
         group_bytes: 32, private_bytes: 16, arguments: 0xa0, completion: 0xd0 }"
    );
    assert_eq!(
        show(Barrier::or([SignalHandle::NONE, DONE]).into()),
        "Barrier { header: BarrierOr(acquire System, release System), waits_for: [0xd0], \
         completion: none }"
    );
    let value = BarrierValue::new(DONE, Condition::AtLeast, 3).masked(0xF);
    assert!(show(value.into()).contains("until: (0xd0 & 0xf) AtLeast 3"));
    assert!(show(BarrierValue { condition: 4, ..value }.into()).contains("Malformed(4)"));
    assert_eq!(show(transmute!([0x77u8; 64])), "Unknown(Malformed(0x7777))");
}

#[test]
fn seeded_sequences_of_packets_fare_as_each_does_alone_up_to_a_fault() {
    let mut random = fastrand::Rng::with_seed(1);
    let sound: [Packet; 4] = [
        KernelDispatch::new(KernelObject(1), Grid::new_1d(9, 4)).completion(DONE).into(),
        Barrier::and([SignalHandle(4), SignalHandle(2)]).into(),
        Barrier::or([SignalHandle(2), SignalHandle(4)]).completion(DONE).into(),
        VendorPacket::new(Marker::FORMAT.into(), [0; 13]).into(),
    ];
    let mut totals = [0; 4];
    for _ in 0..1000 {
        let mut bytes = vec![random.u8(..)];
        for _ in 0..random.usize(..30) {
            let mut packet: [u8; 64] = transmute!(random.choice(sound).unwrap());
            for _ in 0..[0, 0, 0, 1, 1, 2, 3, 64][random.usize(..8)] {
                packet[random.usize(..64)] =
                    [0, 1, 2, random.u8(..6), random.u8(..)][random.usize(..5)];
            }
            bytes.push(random.u8(..));
            bytes.extend(packet);
        }
        let reached = aqlite_tests::packets::exercise(&bytes);
        let counts = [reached.completed, reached.blocked, reached.given_up, reached.retries];
        totals = std::array::from_fn(|kind| totals[kind] + counts[kind]);
    }
    assert!(totals.iter().all(|&total| total > 500), "{totals:?}");
}
