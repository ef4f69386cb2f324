//! The seams for a consumer across a slow link: fetching, checking and freeing in batches.

use crate::bench::*;
use std::collections::VecDeque;

#[test]
fn skip_frees_exactly_what_was_peeked_ahead() {
    let (signals, _) = signals::<2>();
    let (queue, mut consumer) = queue::<4>(&signals[0], &signals[1]);
    for lap in 0..3 {
        let packets = [0, 1, 2, 3].map(|place| numbered(lap * 4 + place));
        unsafe { queue.try_submit(&packets) }.unwrap();
        let seen = [0, 1, 2, 3].map(|distance| consumer.peek_ahead(distance, |_| ()).unwrap());
        assert_eq!(seen, packets);
        assert_eq!(consumer.peek_ahead(4, |_| panic!("a whole lap ahead")), None);
        unsafe { consumer.skip(3) };
        assert_eq!(queue.ring().read_index(), lap * 4 + 3);
        assert_eq!(consumer.peek_ahead(1, |_| panic!("a freed slot")), None);
        assert_eq!(consumer.pop(), Some(packets[3]));
    }
}

struct Fetched {
    packets: VecDeque<Packet>,
    id: u64,
}

unsafe impl PacketSource for Fetched {
    fn next_id(&self) -> u64 {
        self.id
    }

    fn peek(&self) -> Option<Packet> {
        self.packets.front().copied()
    }

    fn peek_checked(&self) -> Option<(KernelDispatch, Checked)> {
        let packet = self.peek()?;
        Some((zerocopy::transmute!(packet), Checked::new(&packet, &Rules::new(64))?))
    }

    unsafe fn advance(&mut self) {
        self.packets.pop_front();
        self.id += 1;
    }
}

/// Logs every call. Kernel 2 is unknown, and kernel 3 runs until it has been asked about twice.
#[derive(Default)]
struct Logger {
    log: Vec<String>,
    running: u32,
}

impl Agent for Logger {
    fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch> {
        let shape = (dispatch.groups(), dispatch.group_count(), dispatch.started());
        self.log.push(format!("launch {} {shape:?}", dispatch.id()));
        match dispatch.packet().kernel_object.0 {
            2 => Err(Error::InvalidKernel),
            4 => Err(Error::Timeout),
            3 => {
                self.running = 2;
                Ok(Launch::Running)
            }
            _ => Ok(Launch::Finished),
        }
    }

    fn is_running(&mut self) -> bool {
        self.log.push("is running?".into());
        self.running = self.running.saturating_sub(1);
        self.running > 0
    }

    fn began(&mut self, id: u64, _: &Packet) {
        self.log.push(format!("began {id}"));
    }

    fn ended(&mut self, id: u64, failure: Option<Error>) {
        self.log.push(format!("ended {id} {failure:?}"));
    }

    fn timestamp(&mut self) -> Option<u64> {
        Some(self.log.len() as u64)
    }

    fn acquire(&mut self, scope: FenceScope) {
        self.log.push(format!("acquire {scope:?}"));
    }

    fn release(&mut self, scope: FenceScope) {
        self.log.push(format!("release {scope:?}"));
    }
}

#[test]
fn a_checked_batch_does_what_single_steps_do() {
    let kernel = |number, grid| KernelDispatch::new(KernelObject(number), grid);
    let plain = kernel(1, Grid::SINGLE);
    let outcome = |middle: KernelDispatch, in_batches: bool| {
        let (signals, _) = signals::<2>();
        let packets = VecDeque::from([
            kernel(1, Grid::new_2d([9, 5], [2, 2])).completion(signals[0].handle()).into(),
            Barrier::and([signals[0].handle()]).into(),
            middle.into(),
            plain.ordered().completion(signals[1].handle()).into(),
        ]);
        let mut processor = Processor::new(Fetched { packets, id: 7 }, Rules::new(64));
        let mut agent = Logger::default();
        for _ in 0..10 {
            match in_batches {
                true => processor.poll_batch(signals, &mut agent),
                false => processor.poll(signals, &mut agent),
            };
        }
        assert_eq!(processor.consumer().id, 11);
        let state =
            |signal: &Signal| (signal.load(Order::Relaxed), signal.failure(), signal.timestamps());
        (agent.log, signals.each_ref().map(state))
    };
    for middle in [
        plain.fences(FenceScope::None, FenceScope::Agent),
        kernel(2, Grid::SINGLE),
        kernel(3, Grid::SINGLE),
        kernel(4, Grid::SINGLE),
        kernel(1, Grid::new_1d(0, 1)),
        plain.group_memory(65),
        plain.completion(SignalHandle(8)),
        KernelDispatch { header: Header(plain.header.0 | 0b11 << 9), ..plain },
    ] {
        assert_eq!(outcome(middle, true), outcome(middle, false), "{middle:?}");
    }
}
