use crate::bench::*;
use std::ptr::NonNull;
use std::sync::Mutex;

fn ring<const N: usize>() -> Consumer<'static> {
    leak(RingStorage::<N>::new()).claim().unwrap()
}

fn take_all(consumer: &mut Consumer) -> Vec<Packet> {
    std::iter::from_fn(|| consumer.pop()).collect()
}

#[derive(Default)]
struct Rings(Mutex<Vec<u64>>);

impl Doorbell for Rings {
    fn ring(&self, index: u64) {
        self.0.lock().unwrap().push(index);
    }
}

#[test]
fn storage_is_claimed_once_and_starts_empty() {
    static STORAGE: RingStorage<4> = RingStorage::new();
    let consumer = STORAGE.claim().unwrap();
    assert!((0..4).all(|id| consumer.ring().header_at(id) == Header::INVALID));
    assert_eq!((consumer.peek(), STORAGE.claim().err()), (None, Some(Error::AlreadyClaimed)));
}

fn batches_fit_whole_or_not_at_all(
    mut consumer: Consumer,
    mut submit: impl FnMut(&[Packet]) -> Result<u64>,
    rings: &Rings,
) {
    let packets = [0, 1, 2, 3, 4].map(numbered);
    assert_eq!([submit(&[]), submit(&packets)], [Err(Error::InvalidSize); 2]);
    for first in (0..25).step_by(5) {
        assert_eq!(submit(&packets[..3]), Ok(first));
        assert_eq!(submit(&packets[3..]), Err(Error::WouldBlock));
        assert_eq!(consumer.pop(), Some(packets[0]));
        assert_eq!(submit(&packets[3..]), Ok(first + 3));
        assert_eq!(take_all(&mut consumer), packets[1..]);
        assert_eq!(std::mem::take(&mut *rings.0.lock().unwrap()), [first + 2, first + 4]);
    }
}

#[test]
fn both_producers_take_batches_whole_behind_one_doorbell_lap_after_lap() {
    let (consumers, rings) = ([ring::<4>(), ring::<4>()], Rings::default());
    let multi = Producer::new(consumers[0].ring(), &rings);
    let mut single = unsafe { SingleProducer::new(consumers[1].ring(), &rings) };
    let [first, second] = consumers;
    batches_fit_whole_or_not_at_all(first, |it| unsafe { multi.try_submit(it) }, &rings);
    batches_fit_whole_or_not_at_all(second, |it| unsafe { single.try_submit(it) }, &rings);
}

#[test]
fn a_reservation_hides_later_packets_and_leaves_no_hole_when_dropped() {
    let mut consumer = ring::<4>();
    let producer = Producer::new(consumer.ring(), NoDoorbell);
    let mut early = producer.try_reserve(3).unwrap();
    unsafe {
        early
            .push(&numbered(0))
            .and(early.push(&numbered(1)))
            .and(producer.try_submit(&[numbered(3)]))
    }
    .unwrap();
    assert_eq!(consumer.peek(), None);
    drop(early);
    let filler = Barrier::and([]).fences(FenceScope::None, FenceScope::None).into();
    assert_eq!(take_all(&mut consumer), [numbered(0), numbered(1), filler, numbered(3)]);

    let mut one = producer.try_reserve(1).unwrap();
    assert_eq!(
        [4, 5].map(|n| unsafe { one.push(&numbered(n)) }),
        [Ok(()), Err(Error::InvalidSize)]
    );
}

/// A ring of four that somebody else set up, with one packet waiting.
#[repr(C, align(64))]
struct Device {
    slots: [[u64; 8]; 4],
    write: u64,
    read: u64,
    doorbell: u64,
}

fn device(read: u64) -> (*mut Device, Ring<'static>) {
    let mut slots = [[u64::from(Header::INVALID.0); 8]; 4];
    slots[read as usize % 4] = zerocopy::transmute!(numbered(70));
    let device: *mut Device =
        leak(Device { slots, write: read.wrapping_add(1), read, doorbell: 7 });
    let ring = unsafe {
        Ring::attach(device.cast(), 4, &raw mut (*device).write, &raw mut (*device).read)
    };
    (device, ring.unwrap())
}

#[test]
fn attaching_keeps_the_rings_packets_and_indices_even_where_they_wrap() {
    for read in [1001, u64::MAX - 1] {
        let (device, ring) = device(read);
        unsafe {
            let doorbell = MmioDoorbell::new(NonNull::new(&raw mut (*device).doorbell).unwrap());
            let producer = Producer::new(ring, doorbell.with_write_combined_ring());
            let mut consumer = Consumer::new(ring);
            assert_eq!(((*device).read, (*device).doorbell), (read, 7));
            assert_eq!(producer.try_submit(&[numbered(0); 4]), Err(Error::WouldBlock));
            assert_eq!(producer.try_submit(&[71, 72, 73].map(numbered)), Ok(read + 1));
            assert_eq!((*device).doorbell, read.wrapping_add(3));
            assert_eq!(take_all(&mut consumer), [70, 71, 72, 73].map(numbered));
            assert_eq!([(*device).read, (*device).write], [read.wrapping_add(4); 2]);
            assert_eq!((*device).slots.map(|slot| slot[0] as u16), [Header::INVALID.0; 4]);
        }
    }
}

#[test]
fn attaching_refuses_bad_sizes_and_addresses() {
    let (device, _) = device(0);
    let (base, index) = (device.cast::<u8>(), unsafe { &raw mut (*device).write });
    let refusal = |base, size, read| unsafe { Ring::attach(base, size, index, read) }.err();
    assert_eq!([0, 3].map(|size| refusal(base, size, index)), [Some(Error::InvalidSize); 2]);
    for (base, read) in [
        (std::ptr::null_mut(), index),
        (base.wrapping_add(32), index),
        (base, index.wrapping_byte_add(4)),
    ] {
        assert_eq!(refusal(base, 4, read), Some(Error::InvalidArgument));
    }
}

/// C producers add to the write index first and wait for room afterwards.
#[test]
fn a_write_index_beyond_the_ring_blocks_producers_and_misleads_no_consumer() {
    let (device, ring) = device(0);
    unsafe {
        (*device).write = 9;
        assert_eq!(
            Producer::new(ring, NoDoorbell).try_submit(&[numbered(0)]),
            Err(Error::WouldBlock)
        );
        assert_eq!(take_all(&mut Consumer::new(ring)), [numbered(70)]);
    }
}

#[test]
fn a_queue_rings_its_doorbell_times_out_when_full_and_keeps_its_first_fault() {
    let ([doorbell, status], _) = signals();
    let (queue, _consumer) = queue::<4>(doorbell, status);
    let submit =
        |count| unsafe { queue.submit(&vec![numbered(0); count], Wait::nanoseconds(100_000)) };
    assert_eq!(
        (submit(4), doorbell.load(Order::Relaxed), submit(1)),
        (Ok(0), 3, Err(Error::Timeout))
    );
    queue.raise(Error::KernelTrap);
    queue.raise(Error::Closed);
    assert_eq!(
        (submit(1), status.load(Order::Relaxed)),
        (Err(Error::KernelTrap), Error::KernelTrap.code().into())
    );
}
