//! Seeded histories of an intercept queue, against a model that has neither rings nor a backlog.

use crate::bench::*;
use fastrand::Rng;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Mutex;

const OVERFLOW: usize = 40;
const STAGES: usize = 3;

/// A packet or a marker, with a name that tells where it came from.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Item {
    is_marker: bool,
    name: u64,
    /// Where the user submitted its first ancestor.
    index: u64,
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    Keep,
    DropThirds,
    Rename,
    Mark,
    /// This many copies of each, in one write.
    Multiply(u64),
    /// This many copies of each, in a write each.
    Repeat(u64),
}

impl Rule {
    /// The writes that one call makes.
    fn writes(self, items: &[Item]) -> Vec<Vec<Item>> {
        let child = |item: &Item, n: u64| Item {
            name: item.name.wrapping_mul(31).wrapping_add(n),
            ..*item
        };
        let copies =
            |count| items.iter().flat_map(move |item| (0..count).map(move |n| child(item, n)));
        match self {
            Self::Keep => vec![items.to_vec()],
            Self::DropThirds => vec![items.iter().copied().filter(|it| it.name % 3 != 0).collect()],
            Self::Rename => vec![copies(1).collect()],
            Self::Mark => {
                vec![vec![Item { is_marker: true, ..child(&items[0], 1) }], items.to_vec()]
            }
            Self::Multiply(count) => vec![copies(count).collect()],
            Self::Repeat(count) => copies(count).map(|item| vec![item]).collect(),
        }
    }
}

/// What must come out, worked out from each packet and the stack of the moment.
#[derive(Default)]
struct Model {
    /// Oldest first.
    stack: Vec<(InterceptorId, Rule)>,
    waiting: VecDeque<Item>,
    output: Vec<Item>,
    faulted: bool,
    not_run: u64,
}

impl Model {
    fn take_next(&mut self) {
        let mut writes = vec![vec![self.waiting.pop_front().unwrap()]];
        if !self.faulted {
            for (_, rule) in self.stack.iter().rev() {
                writes = writes
                    .iter()
                    .filter(|it| !it.is_empty())
                    .flat_map(|it| rule.writes(it))
                    .collect();
            }
        }
        let mut written = 0;
        for write in writes {
            written += write.len();
            self.faulted |= written > OVERFLOW;
            match self.faulted {
                true => self.not_run += write.len() as u64,
                false => self.output.extend(write),
            }
        }
    }
}

/// What came out, each with its id in the wrapped ring. A marker has that of the next packet.
type Output = Mutex<Vec<(u64, Item)>>;

unsafe extern "C" fn on_marker(marker: &Marker, _: *const HsaQueue, id: u64) {
    let output = unsafe { &*(marker.user_data[2] as *const Output) };
    output.lock().unwrap().push((id, decode(&(*marker).into()).unwrap()));
}

fn encode(items: &[Item], output: &Output) -> Vec<Packet> {
    let output = std::ptr::from_ref(output) as u64;
    let packet = |&Item { is_marker, name, index }| match is_marker {
        true => Marker::new(on_marker, [name, index, output, 0, 0, 0]).into(),
        false => AgentDispatch::new(0, [name, index, 0, 0]).into(),
    };
    items.iter().map(packet).collect()
}

/// `None` for a retry barrier.
fn decode(packet: &Packet) -> Option<Item> {
    let (PacketKind::Marker(&Marker { user_data: [name, index, ..], .. })
    | PacketKind::AgentDispatch(&AgentDispatch { arguments: [name, index, ..], .. })) =
        packet.kind()
    else {
        return None;
    };
    Some(Item { is_marker: packet.is_marker(), name, index })
}

struct Rewriter {
    rule: Rule,
    output: &'static Output,
    detached: &'static AtomicU64,
}

unsafe impl Interceptor for Rewriter {
    fn intercept(&self, packets: &[Packet], writer: &mut Writer<'_, '_>) {
        let items: Vec<Item> = packets.iter().map(|it| decode(it).unwrap()).collect();
        assert!(items.iter().all(|item| item.index == writer.index()));
        for write in self.rule.writes(&items) {
            let _ = writer.write(&encode(&write, self.output));
        }
    }

    fn detached(&self) {
        self.detached.fetch_add(1, Relaxed);
    }
}

struct History {
    random: Rng,
    model: Model,
    intercept: &'static InterceptQueue<'static>,
    wrapped: Consumer<'static>,
    /// Whether the wrapped ring's next packet has run, though its slot is not free yet.
    lagging: bool,
    signals: &'static [Signal; 5],
    board: &'static Board,
    output: &'static Output,
    attached: u64,
    detached: &'static AtomicU64,
    polled: bool,
    watches: Pin<Box<Watches<'static, 3>>>,
    retries: u64,
}

impl History {
    fn new<const N: usize>(seed: u64) -> Self {
        let (signals, board) = signals();
        let [proxy_bell, proxy_status, bell, status, retry] = signals;
        let ((proxy, consumer), (wrapped, wrapped_consumer)) =
            (queue::<N>(proxy_bell, proxy_status), queue::<N>(bell, status));
        let (stages, overflow) = (leak([Stage::EMPTY; STAGES]), leak([numbered(0); OVERFLOW]));
        let parts = InterceptParts { proxy, consumer, wrapped, retry, signals, stages, overflow };
        let intercept = &*leak(unsafe { InterceptQueue::new(parts) }.unwrap());
        proxy_bell.redirect(Some(leak(intercept as &dyn Doorbell)));
        board.tasks_woken.store(1, Relaxed);
        Self {
            random: Rng::with_seed(seed),
            model: Model::default(),
            intercept,
            wrapped: wrapped_consumer,
            lagging: false,
            signals,
            board,
            output: leak(Output::default()),
            attached: 0,
            detached: leak(AtomicU64::new(0)),
            polled: false,
            watches: Box::pin(Watches::new()),
            retries: 0,
        }
    }

    /// Submits as a thread does, or as a device that raises an interrupt.
    fn submit(&mut self) {
        let proxy = self.intercept.proxy();
        let first = proxy.ring().write_index();
        let items: Vec<Item> = (first..first + self.random.u64(1..4))
            .map(|index| Item {
                is_marker: self.random.u8(..8) == 0,
                name: self.random.u64(..),
                index,
            })
            .collect();
        let packets = encode(&items, self.output);
        let outcome = if self.random.bool() {
            unsafe { proxy.try_submit(&packets) }
        } else {
            unsafe { Producer::new(proxy.ring(), NoDoorbell).try_submit(&packets) }
                .inspect(|_| proxy.doorbell().notify())
        };
        match outcome {
            Ok(_) => self.model.waiting.extend(items),
            Err(cause) => assert!(cause == Error::WouldBlock || self.model.faulted),
        }
    }

    fn attach(&mut self) {
        let count = self.random.u64(..10);
        let rules = [
            Rule::Keep,
            Rule::DropThirds,
            Rule::Rename,
            Rule::Mark,
            Rule::Multiply(count),
            Rule::Repeat(count),
        ];
        let rule = self.random.choice(rules).unwrap();
        let outcome = self.intercept.attach(leak(Rewriter {
            rule,
            output: self.output,
            detached: self.detached,
        }));
        self.follow();
        if self.model.stack.len() == STAGES {
            return assert_eq!(outcome, Err(Error::TooManyInterceptors));
        }
        self.model.stack.push((outcome.unwrap(), rule));
        self.attached += 1;
    }

    fn detach(&mut self) {
        if let Some(place) = self.random.choice(0..self.model.stack.len()) {
            let (id, _) = self.model.stack[place];
            assert_eq!(
                [(); 2].map(|()| self.intercept.detach(id)),
                [Ok(()), Err(Error::StaleHandle)]
            );
            self.follow();
            self.model.stack.remove(place);
        }
    }

    /// Runs the wrapped ring's next packet, or frees its slot. Returns whether there was one.
    fn consume(&mut self) -> bool {
        let Some(packet) = self.wrapped.peek() else {
            return false;
        };
        self.lagging = !self.lagging;
        if !self.lagging {
            self.wrapped.pop();
        } else if let Some(item) = decode(&packet) {
            assert!(!item.is_marker);
            self.output.lock().unwrap().push((self.wrapped.next_id(), item));
        } else {
            self.signals.complete(packet.completion_signal(), None);
            self.retries += 1;
        }
        true
    }

    /// Polls only when a host would. Returns whether it did.
    fn serve(&mut self) -> bool {
        let is_due = self.board.tasks_woken.swap(0, Relaxed) > 0
            || (self.polled && self.intercept.needs_poll());
        if is_due {
            let signals = self.intercept.wake_signals();
            self.polled = !self.watches.as_mut().watch(signals, &self.board.waker());
            self.intercept.poll();
        }
        is_due
    }

    /// Has the model take the packets that the queue has taken. A change of the stack comes after them.
    fn follow(&mut self) {
        let (proxy, model) = (self.intercept.proxy(), &mut self.model);
        while model.waiting.front().is_some_and(|item| item.index < proxy.ring().read_index()) {
            model.take_next();
        }
    }

    fn compare(&mut self) {
        self.follow();
        let (proxy, model) = (self.intercept.proxy(), &self.model);
        assert_eq!(proxy.fault(), model.faulted.then_some(Error::RewriteTooLarge));
        assert_eq!(proxy.not_run(), model.not_run);
        assert_eq!(self.attached - self.detached.load(Relaxed), model.stack.len() as u64);
        assert!((0..=1).contains(&self.signals[4].load(Order::Relaxed)));
    }

    fn run(&mut self, steps: usize) {
        let pace = self.random.u8(1..30);
        for _ in 0..steps {
            match self.random.u8(..10 + pace) {
                0..4 => self.submit(),
                4 => self.attach(),
                5 => self.detach(),
                6..10 => _ = self.serve(),
                _ => _ = self.consume(),
            }
            self.compare();
        }
    }

    /// Lets everything run that can, with no further doorbell. Returns what came out.
    fn settle(&mut self) -> Vec<Item> {
        let mut rounds = 0..100_000;
        while self.serve() | self.consume() {
            self.compare();
            rounds.next().expect("it comes to rest");
        }
        assert!(!self.polled && !self.intercept.needs_poll());
        let mut output = self.output.lock().unwrap().clone();
        output.sort_by_key(|&(id, item)| (id, !item.is_marker));
        output.into_iter().map(|(_, item)| item).collect()
    }
}

fn histories(seeds: u64) -> impl Iterator<Item = History> {
    (0..seeds).flat_map(|seed| {
        println!("seed {seed}");
        [History::new::<4>(seed), History::new::<8>(seed)]
    })
}

#[test]
fn everything_comes_out_once_and_in_order_whatever_the_history() {
    let (mut faults, mut retries, mut markers) = (0, 0, 0);
    for mut history in histories(400) {
        history.run(300);
        assert_eq!(history.settle(), history.model.output);
        assert_eq!(history.model.waiting, []);
        faults += u64::from(history.model.faulted);
        retries += history.retries;
        markers += history.model.output.iter().filter(|item| item.is_marker).count();
    }
    assert!(
        (20..400).contains(&faults) && retries > 5000 && markers > 5000,
        "{faults} {retries} {markers}"
    );
}

#[test]
fn closing_at_any_moment_forwards_a_prefix_and_counts_the_rest() {
    for (steps, mut history) in (0..).zip(histories(200)) {
        history.run(steps % 100);
        history.intercept.close(Error::Closed);
        while history.consume() {}
        let (model, output) = (&history.model, history.output.lock().unwrap());
        let given_up = model.output.len() - output.len() + model.waiting.len();
        assert_eq!(history.intercept.not_run(0), model.not_run + given_up as u64);
        let packets =
            |items: Vec<Item>| Vec::from_iter(items.into_iter().filter(|item| !item.is_marker));
        assert_eq!(
            packets(output.iter().map(|it| it.1).collect()),
            packets(model.output[..output.len()].to_vec())
        );
        assert_eq!(history.detached.load(Relaxed), history.attached);
    }
}
