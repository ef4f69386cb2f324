//! A test of a [`Platform`] and of the memory under it, to run once on new hardware.
//!
//! Put a [`SelfCheck`] in the memory that will hold your rings. Call [`SelfCheck::follow`] on one
//! core and [`SelfCheck::lead`] on another. If `lead` never returns, [`Platform::wait`] ignores
//! its deadline.
#![allow(unsafe_code)]

use crate::abi::{AgentDispatch, Condition};
use crate::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed, spin_loop};
use crate::{
    Agent, Consumer, Deadline, Dispatch, Error, Hub, Launch, Order, Platform, Processor, Producer,
    Ring, Rules, Signal, Slot, Wait,
};
use core::ffi::CStr;
use core::time::Duration;

const SLOTS: usize = 8;
/// Sleeps in each direction, and how long the waker first lets the sleeper settle.
const SLEEPS: u32 = 16;
const SETTLE_NS: u64 = 100_000;
const ADDITIONS: u32 = 100_000;
/// A clock that stays the same for this many readings has stopped.
const READINGS: u32 = 10_000_000;

// The follower's functions.
const IDENTIFY: u16 = 0;
const DAWDLE: u16 = 1;
const COUNT: u16 = 2;
const ECHO: u16 = 3;
const STOP: u16 = 4;

/// What is wrong with the port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.text().to_str().unwrap_or_default())]
#[non_exhaustive]
pub enum Flaw {
    /// The check has been run already.
    Reused,
    /// [`Platform::now`] stands still or goes back.
    Clock,
    /// [`Platform::thread_id`] is 0, or the same on both cores.
    ThreadId,
    /// [`Platform::wait`] slept past its deadline, or although its word had changed.
    Oversleep,
    /// The other core did not start, or does not see this one's writes.
    NoAnswer,
    /// [`Platform::wake`] did not end a sleep.
    LostWakeUp,
    /// The memory lacks atomic read-modify-write between the cores.
    LostUpdate,
    /// The memory is not coherent, or release and acquire do not order it.
    StaleData,
}

impl Flaw {
    /// The message, for a port that has no formatting.
    pub const fn text(self) -> &'static CStr {
        match self {
            Self::Reused => c"this self-check has been run already",
            Self::Clock => c"the clock stands still or goes back",
            Self::ThreadId => c"a thread id is 0, or the same on both cores",
            Self::Oversleep => c"a wait slept past its deadline, or although its word had changed",
            Self::NoAnswer => c"the other core does not answer",
            Self::LostWakeUp => c"a wake-up was lost",
            Self::LostUpdate => c"an atomic addition was lost",
            Self::StaleData => c"a packet, its input or its output was read stale",
        }
    }
}

/// The check's memory, 1 KiB.
pub struct SelfCheck {
    slots: [Slot; SLOTS],
    write_index: AtomicU64,
    read_index: AtomicU64,
    /// The doorbell, which is negative until the ring is ready, and the completion signal.
    signals: [Signal; 2],
    inputs: [AtomicU64; SLOTS],
    outputs: [AtomicU64; SLOTS],
    count: AtomicU64,
    /// A bit for each role that has been taken.
    roles: AtomicU32,
}

impl SelfCheck {
    /// A check of `hub`'s platform.
    pub const fn new(hub: &'static Hub) -> Self {
        Self {
            slots: [const { Slot::zeroed() }; SLOTS],
            write_index: AtomicU64::new(0),
            read_index: AtomicU64::new(0),
            signals: [Signal::new(hub, -1), Signal::new(hub, 0)],
            inputs: [const { AtomicU64::new(0) }; SLOTS],
            outputs: [const { AtomicU64::new(0) }; SLOTS],
            count: AtomicU64::new(0),
            roles: AtomicU32::new(0),
        }
    }

    /// Checks the clock, thread ids, sleeping, waking and atomics, then sends `packets` packets
    /// with checked payloads. Any one answer must come within `patience`.
    ///
    /// # Errors
    /// The first [`Flaw`] that it finds.
    pub fn lead(&self, packets: u32, patience: Duration) -> Result<(), Flaw> {
        let ring = self.take_role(1)?;
        // SAFETY: the follower leaves the ring alone until the doorbell has rung.
        unsafe { ring.reset() };
        let leader =
            Leader { check: self, producer: Producer::new(ring, &self.signals[0]), patience };
        let verdict = leader.check_alone().and_then(|()| leader.check_together(packets));
        leader.send(&[AgentDispatch::new(STOP, [0; 4])]);
        verdict
    }

    /// Answers the leader until it has finished, or has been silent for twice `patience`.
    ///
    /// # Errors
    /// [`Flaw::NoAnswer`] if the leader falls silent, and [`Flaw::Reused`] if the check has had a
    /// follower already.
    pub fn follow(&self, patience: Duration) -> Result<(), Flaw> {
        let ring = self.take_role(2)?;
        let (doorbell, wait) = (&self.signals[0], Wait::from(patience.saturating_mul(2)));
        (doorbell.wait(Condition::AtLeast, 0, wait)).or(Err(Flaw::NoAnswer))?;
        // SAFETY: only one caller gets this role.
        let mut processor = Processor::new(unsafe { Consumer::new(ring) }, Rules::new(0));
        let mut follower = Follower { check: self, stopped: false };
        while !follower.stopped {
            if !processor.poll(&self.signals, &mut follower).advanced() {
                let next = processor.consumer().next_id() as i64;
                (doorbell.wait(Condition::AtLeast, next, wait)).or(Err(Flaw::NoAnswer))?;
            }
        }
        Ok(())
    }

    fn take_role(&self, role: u32) -> Result<Ring<'_>, Flaw> {
        if self.roles.fetch_or(role, Relaxed) & role != 0 {
            return Err(Flaw::Reused);
        }
        // SAFETY: the memory is private, and the leader empties the ring before its first use.
        unsafe { Ring::new(&self.slots, &self.write_index, &self.read_index) }.or(Err(Flaw::Reused))
    }

    fn platform(&self) -> &dyn Platform {
        self.signals[0].hub().platform()
    }

    /// Stays awake for long enough that a waiter on the other core goes to sleep.
    fn dawdle(&self) {
        let hub = self.signals[0].hub();
        let until = (hub.platform.now()).saturating_add(SETTLE_NS + 2 * hub.spin_ns.min(1 << 24));
        while hub.platform.now() < until {
            hub.platform.yield_now();
        }
    }

    fn add_many(&self) {
        (0..ADDITIONS).for_each(|_| _ = self.count.fetch_add(1, Relaxed));
    }
}

/// A value in which both halves differ from packet to packet.
fn pattern(number: u64) -> u64 {
    number.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

fn mix(input: u64, arguments: [u64; 4]) -> u64 {
    arguments.into_iter().fold(input, |sum, word| pattern(sum ^ word))
}

fn require(condition: bool, flaw: Flaw) -> Result<(), Flaw> {
    if condition { Ok(()) } else { Err(flaw) }
}

struct Leader<'a> {
    check: &'a SelfCheck,
    producer: Producer<'a, &'a Signal>,
    patience: Duration,
}

impl Leader<'_> {
    fn check_alone(&self) -> Result<(), Flaw> {
        let platform = self.check.platform();
        let mut last = platform.now();
        for _ in 0..16 {
            let mut readings = (0..READINGS).map(|_| platform.now()).inspect(|_| spin_loop());
            let next = readings.find(|&now| now != last).filter(|&now| now > last);
            last = next.ok_or(Flaw::Clock)?;
        }
        let word = AtomicU32::new(1);
        let deadline = Deadline::after(last, self.patience);
        platform.wait(&word, 0, deadline);
        platform.wait(&word, 1, Deadline(last.saturating_add(SETTLE_NS)));
        require(platform.now() < deadline.0, Flaw::Oversleep)
    }

    fn check_together(&self, packets: u32) -> Result<(), Flaw> {
        let (check, call) = (self.check, |function: u16| [AgentDispatch::new(function, [0; 4])]);
        self.exchange(&call(IDENTIFY), || ())?;
        let (own, other) = (check.platform().thread_id() as u64, check.outputs[0].load(Relaxed));
        require(own != 0 && other != 0 && own != other, Flaw::ThreadId)?;

        for _ in 0..SLEEPS {
            check.dawdle();
            (self.exchange(&call(DAWDLE), || ())).or(Err(Flaw::LostWakeUp))?;
        }

        self.exchange(&call(COUNT), || check.add_many())?;
        require(check.count.load(Relaxed) == 2 * u64::from(ADDITIONS), Flaw::LostUpdate)?;

        let mut sent: u64 = 0;
        while sent < u64::from(packets) {
            let count = 1 + (pattern(sent) >> 32) as usize % SLOTS;
            self.echo(sent, count)?;
            sent += count as u64;
        }
        Ok(())
    }

    /// Only the ring and the completion signal order the inputs and outputs.
    fn echo(&self, first: u64, count: usize) -> Result<(), Flaw> {
        let check = self.check;
        let calls: [AgentDispatch; SLOTS] = core::array::from_fn(|place| {
            let value = pattern(first + place as u64);
            check.inputs[place].store(value, Relaxed);
            AgentDispatch::new(ECHO, [place as u64, !value, value >> 7, value << 9])
        });
        let calls = calls.get(..count).unwrap_or_default();
        self.exchange(calls, || ())?;
        let mut answers = calls.iter().zip(&check.inputs).zip(&check.outputs);
        let right = answers.all(|((call, input), output)| {
            output.load(Relaxed) == mix(input.load(Relaxed), call.arguments)
        });
        require(right, Flaw::StaleData)
    }

    /// Sends `calls`, does `meanwhile`, and waits for them.
    fn exchange(&self, calls: &[AgentDispatch], meanwhile: impl FnOnce()) -> Result<(), Flaw> {
        let (platform, done) = (self.check.platform(), &self.check.signals[1]);
        done.store(calls.len() as i64, Order::Relaxed);
        self.send(calls);
        meanwhile();
        let deadline = Deadline::after(platform.now(), self.patience);
        (done.wait(Condition::Equal, 0, deadline)).or(Err(Flaw::NoAnswer))?;
        // A wait that only its deadline ended also finds the answer.
        require(platform.now() < deadline.0, Flaw::LostWakeUp)
    }

    /// There is room unless the follower has stopped, which the caller's wait then finds.
    fn send(&self, calls: &[AgentDispatch]) {
        for call in calls {
            let packet = call.completion(self.check.signals[1].handle());
            // SAFETY: the follower follows no address but the signal's.
            let _ = unsafe { self.producer.try_submit(&[packet.into()]) };
        }
    }
}

struct Follower<'a> {
    check: &'a SelfCheck,
    stopped: bool,
}

impl Agent for Follower<'_> {
    fn launch(&mut self, _dispatch: &Dispatch) -> crate::Result<Launch> {
        Err(Error::InvalidKernel)
    }

    fn call(&mut self, packet: &AgentDispatch) -> crate::Result<()> {
        let (check, place) = (self.check, packet.arguments[0] as usize % SLOTS);
        let answer = |value: u64| check.outputs[place].store(value, Relaxed);
        match packet.function {
            IDENTIFY => answer(check.platform().thread_id() as u64),
            DAWDLE => check.dawdle(),
            COUNT => check.add_many(),
            ECHO => answer(mix(check.inputs[place].load(Relaxed), packet.arguments)),
            _ => self.stopped = true,
        }
        Ok(())
    }
}
