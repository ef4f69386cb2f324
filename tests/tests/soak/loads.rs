//! The kinds of round that a soaking thread plays. Each checks its own outcome.

use crate::padder::Padder;
use aqlite_os_linux::abi::{Barrier, KernelDispatch, KernelObject, Packet};
use aqlite_os_linux::sampling::{Sampler, SamplingOptions};
use aqlite_os_linux::*;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

type Load = (&'static str, fn(&mut Player));

pub const LOADS: [Load; 11] = [
    ("chains of copies", crate::copies::chain),
    ("producing on shared queues", produce),
    ("attaching and detaching", meddle),
    ("creating and destroying", close_midway),
    ("injected faults", inject_fault),
    ("signals and handlers", relay),
    ("scopes", lend),
    ("nested dispatches", crate::nesting::nest),
    ("streams", stream),
    ("streams that fail, nest and end early", crate::streams::mishandle),
    ("sampling", sample),
];

/// What all threads share.
pub struct Stage {
    pub runtime: Runtime,
    /// A plain queue, and an intercept queue.
    pub queues: [Queue; 2],
    pub count: KernelObject,
    sampler: Sampler,
    pub samples: Arc<AtomicU64>,
    pub packets: AtomicU64,
}

pub struct Player<'a> {
    pub stage: &'a Stage,
    pub random: fastrand::Rng,
}

/// Each packet carries its number, and points at the number of those that have run.
unsafe extern "C" fn count(group: &mut Workgroup<'_>, _: *mut c_void) {
    let ran = unsafe { &*group.arguments::<AtomicU64>() };
    let number = group.packet().reserved2;
    assert_eq!(ran.load(Relaxed), number, "a packet is lost, repeated or out of order");
    ran.store(number + 1, Relaxed);
}

impl Stage {
    /// Its tables have room for `threads` players, and are small enough to count what is left.
    pub fn new(threads: u32) -> Self {
        let mut config = Config::new();
        (config.signals, config.queues, config.handlers) =
            (512 * threads, 16 * threads, 32 * threads);
        let runtime = Runtime::with_config(&config).unwrap();
        let samples = Arc::new(AtomicU64::new(0));
        let seen = samples.clone();
        let sampler = runtime.sampler(&SamplingOptions::every_microseconds(1000), move |samples| {
            seen.fetch_add(samples.count() as u64, Relaxed);
        });
        let queues = [runtime.queue(), runtime.queue().and_then(|it| runtime.intercept(it))];
        Self {
            queues: queues.map(Result::unwrap),
            count: runtime.register_kernel(count, std::ptr::null_mut()).unwrap(),
            sampler: sampler.unwrap(),
            samples,
            packets: AtomicU64::new(0),
            runtime,
        }
    }
}

/// A player's own queue, and the padders on it.
struct OwnQueue<'a> {
    queue: Queue,
    padders: Vec<Padder<'a>>,
}

impl OwnQueue<'_> {
    fn outstanding_padding(&self) -> u64 {
        self.padders.iter().map(Padder::outstanding).sum()
    }

    fn padding_run(&self) -> u64 {
        self.padders.iter().map(|padder| padder.counts.ran.load(Relaxed)).sum()
    }
}

impl std::ops::Deref for OwnQueue<'_> {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        &self.queue
    }
}

impl<'a> Player<'a> {
    /// A small queue, behind up to two intercept queues, whose padding is up to three rings long.
    fn own_queue(&mut self) -> OwnQueue<'a> {
        let (runtime, size) = (&self.stage.runtime, 1 << self.random.u32(2..8));
        let mut queue = runtime.queue_with(&QueueOptions::with_size(size)).unwrap();
        let mut padders = Vec::new();
        for _ in 0..self.random.u8(..3) {
            queue = runtime.intercept(queue).unwrap();
            for _ in 0..self.random.u8(..3) {
                let padding = (self.random.u64(..3 * u64::from(size)), self.random.u64(1..32));
                let padder = Padder::new(runtime);
                padder.attach(&queue, self.stage.count, padding).unwrap();
                padders.push(padder);
            }
        }
        OwnQueue { queue, padders }
    }

    /// Submits counting packets in batches, and returns how many were accepted.
    fn flood(&mut self, queue: &Queue, ran: &AtomicU64, packets: u64) -> u64 {
        let mut packet =
            KernelDispatch::new(self.stage.count, Grid::SINGLE).ordered().arguments(ran);
        let mut batch = [Packet::from(packet); 64];
        while packet.reserved2 < packets {
            let most =
                u64::from(queue.core().ring().size().min(64)).min(packets - packet.reserved2);
            let (accepted, batch) =
                (packet.reserved2, &mut batch[..self.random.u64(1..=most) as usize]);
            for place in batch.iter_mut() {
                *place = packet.into();
                packet.reserved2 += 1;
            }
            if unsafe { queue.submit(batch) }.is_err() {
                return accepted;
            }
        }
        packets
    }

    fn drain(&self, queue: &Queue) -> Result<()> {
        let done = self.stage.runtime.signal(1)?;
        unsafe { queue.submit(&[Barrier::and([]).ordered().completion(done.handle()).into()]) }?;
        done.wait_for_completion()
    }

    pub fn run_all(&mut self, queue: &Queue, most: u64) -> u64 {
        let (ran, packets) = (AtomicU64::new(0), self.random.u64(1..most));
        assert_eq!((self.flood(queue, &ran, packets), self.drain(queue)), (packets, Ok(())));
        assert_eq!(ran.into_inner(), packets);
        self.stage.packets.fetch_add(packets, Relaxed);
        packets
    }
}

fn produce(player: &mut Player) {
    let queue = &player.stage.queues[player.random.usize(..2)];
    player.run_all(queue, 200_000);
}

fn meddle(player: &mut Player) {
    let (stage, queue) = (player.stage, &player.stage.queues[1]);
    let padder = Padder::new(&stage.runtime);
    match padder.attach(queue, stage.count, (player.random.u64(..3000), 8192)) {
        Ok(id) => {
            let packets = player.run_all(queue, 2_000);
            queue.detach(id).unwrap();
            assert_eq!(Arc::strong_count(&padder.counts), 1, "the interceptor is not dropped");
            // Others' packets have been padded too.
            player.drain(queue).unwrap();
            assert_eq!(padder.outstanding(), 0, "padding is lost");
            assert!(padder.counts.seen.load(Relaxed) > packets);
            stage.packets.fetch_add(padder.counts.ran.load(Relaxed), Relaxed);
        }
        Err(cause) => assert_eq!(cause, Error::TooManyInterceptors),
    }
}

fn close_midway(player: &mut Player) {
    let (queue, ran) = (player.own_queue(), AtomicU64::new(0));
    let packets = player.random.u64(..500);
    assert_eq!(player.flood(&queue, &ran, packets), packets);
    let (not_run, ran) = (queue.close(), ran.load(Relaxed));
    assert_eq!(not_run, packets - ran + queue.outstanding_padding(), "a close miscounts");
    player.stage.packets.fetch_add(ran + queue.padding_run(), Relaxed);
}

fn inject_fault(player: &mut Player) {
    let (queue, (sender, errors)) = (player.own_queue(), std::sync::mpsc::channel());
    queue.on_error(move |cause| sender.send(cause).unwrap()).unwrap();
    player.run_all(&queue, 200);
    assert_eq!(queue.outstanding_padding(), 0, "padding is lost");
    player.stage.packets.fetch_add(queue.padding_run(), Relaxed);
    let cause = if player.random.bool() {
        queue.scope(|scope| scope.launch(Grid::new_1d(9, 1), |group| group.trap())).unwrap_err()
    } else {
        unsafe { queue.submit(&[KernelDispatch::new(KernelObject(1), Grid::SINGLE).into()]) }
            .unwrap();
        Error::InvalidKernel
    };
    let ran = AtomicU64::new(0);
    player.flood(&queue, &ran, 20);
    assert_eq!((player.drain(&queue), ran.into_inner()), (Err(cause), 0));
    assert_eq!(errors.iter().collect::<Vec<_>>(), [cause]);
}

/// A store runs a handler, which opens a barrier, which completes a signal.
fn relay(player: &mut Player) {
    let (runtime, queue) = (&player.stage.runtime, player.own_queue());
    for _ in 0..10 {
        let [start, gate, done] = [(); 3].map(|()| runtime.signal(1).unwrap());
        unsafe { queue.submit(&[Barrier::and([gate.handle()]).completion(done.handle()).into()]) }
            .unwrap();
        let opened = gate.clone();
        let open = move |_| opened.fetch_sub(1, Order::Release) != 1;
        runtime.add_handler(&start, Condition::Equal, 0, open).unwrap();
        start.store(0, Order::Release);
        wait_all([&done, &gate].map(|it| it.until(Condition::Equal, 0)), Wait::FOREVER).unwrap();
    }
}

fn lend(player: &mut Player) {
    let (queue, mut items) = (player.own_queue(), [0u64; 500]);
    let priority = player.random.choice([Priority::Low, Priority::Normal, Priority::High]);
    queue.set_priority(priority.unwrap()).unwrap();
    queue.set_cu_mask(&[1][..player.random.usize(..2)]).unwrap();
    let gives_up = player.random.bool();
    let outcome = queue.scope(|scope| {
        let mut lent = scope.lend(&mut items);
        for step in 0..20 {
            scope.for_each_chunk(&mut lent, player.random.usize(1..200), move |_, chunk| {
                for item in chunk {
                    assert_eq!(std::mem::replace(item, step + 1), step);
                }
            })?;
        }
        if gives_up { Err(Error::Cancelled) } else { Ok(()) }
    });
    assert_eq!(outcome.is_err(), gives_up);
    assert!(gives_up || items == [20; 500]);
}

/// Two streams take turns at one buffer, with nothing but the buffer to order them.
fn stream(player: &mut Player) {
    let streams = [(); 2].map(|()| {
        let mut options = stream::Options::new();
        (options.worker, options.kernarg_bytes) = (player.random.bool(), 8192);
        player.stage.runtime.stream_with(&options).unwrap()
    });
    let buffer = streams[0].buffer::<u32>(256).unwrap();
    streams[1].fill(&buffer, &[0]).unwrap();
    for step in 0..50 {
        let stream = &streams[player.random.usize(..2)];
        let launched = stream.launch(Grid::new_1d(256, 64), buffer.chunks(64), move |_, chunk| {
            chunk.iter_mut().for_each(|item| assert_eq!(std::mem::replace(item, step + 1), step));
        });
        launched.unwrap();
    }
    assert_eq!(buffer.map().unwrap()[..], [50; 256]);
}

fn sample(player: &mut Player) {
    let sampler = &player.stage.sampler;
    sampler.start().unwrap();
    produce(player);
    sampler.flush().and_then(|()| sampler.stop()).unwrap();
}
