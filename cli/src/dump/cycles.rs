//! The cycles that pass through a stream, a kernel or a thread. The core finds those of queues alone.
//!
//! An edge says that one thing cannot go on before another has. Where a wait could also end in some
//! other way that is in sight, it has no edge.

use super::snapshot::{Completer, Snapshot};
use super::streams::{Dependency, Work};
use super::threads::{Awaited, Thread};
use aqlite_core::abi::{Condition, PacketKind, SignalHandle};
use aqlite_core::dump::Source;
use rustc_hash::FxHashSet;
use std::fmt::{self, Write};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Actor {
    /// A stream's oldest command.
    Stream(usize),
    /// The next packet of a queue's ring.
    Queue(usize),
    /// A dispatch that is running, by its queue and id.
    Kernel(usize, u64),
    Thread(usize),
}

impl Snapshot<'_> {
    /// What a wait for `signal` to come down to 0 cannot do without.
    fn needed_for(&self, signal: SignalHandle) -> Vec<Actor> {
        let (completers, value) = (self.completers(signal), self.value(signal).unwrap_or(0));
        let needed = completers.iter().filter(|_| completers.len() as i64 <= value);
        needed.map(|&completer| completer.into()).collect()
    }

    /// The one thing that is known to change `signal`, if there is just one.
    fn sole_completer(&self, signal: SignalHandle) -> Vec<Actor> {
        match *self.completers(signal) {
            [completer] => vec![completer.into()],
            _ => Vec::new(),
        }
    }

    fn threads_where(&self, test: impl Fn(&Thread) -> bool) -> Vec<Actor> {
        (0..self.threads.len())
            .filter(|&index| test(&self.threads[index]))
            .map(Actor::Thread)
            .collect()
    }

    fn edges(&self, actor: Actor) -> Vec<Actor> {
        match actor {
            Actor::Stream(number) => self.stream_edges(number).unwrap_or_default(),
            Actor::Queue(number) => self.queue_edges(number).unwrap_or_default(),
            Actor::Kernel(queue, id) => self.threads_where(|it| it.kernel == Some((queue, id))),
            Actor::Thread(index) => match self.threads[index].awaited {
                Awaited::Stream(stream) => vec![Actor::Stream(stream)],
                Awaited::Room(queue) => vec![Actor::Queue(queue)],
                Awaited::Completion(signal) => self.needed_for(signal),
                Awaited::Signals(_) => Vec::new(),
            },
        }
    }

    fn queue_edges(&self, number: usize) -> Option<Vec<Actor>> {
        let queue = self.copy(number).filter(|queue| queue.state.fault.is_none())?;
        if let Some(wrapped) = queue.state.wraps {
            return (!self.copy(wrapped)?.packets.is_empty()).then(|| vec![Actor::Queue(wrapped)]);
        }
        let next = self.packet(number, queue.state.read)?;
        let running = queue.running.iter().filter(|_| next.header().barrier());
        let mut edges: Vec<Actor> = running.map(|&(id, _)| Actor::Kernel(number, id)).collect();
        match next.kind() {
            PacketKind::BarrierOr(it)
                if it.dependencies.iter().filter(|it| !it.is_none()).count() > 1 => {}
            PacketKind::BarrierAnd(barrier) | PacketKind::BarrierOr(barrier) => {
                edges.extend(barrier.dependencies.iter().flat_map(|&it| self.needed_for(it)));
            }
            PacketKind::BarrierValue(barrier) => {
                let value = self.value(barrier.signal)? & barrier.mask;
                if !Condition::from_number(barrier.condition)?.holds(value, barrier.value) {
                    edges.extend(self.sole_completer(barrier.signal));
                }
            }
            _ => {}
        }
        Some(edges)
    }

    fn stream_edges(&self, number: usize) -> Option<Vec<Actor>> {
        let stream = self.streams.get(number)?.as_ref()?;
        let caller = || self.threads_where(|thread| thread.id == stream.caller);
        if stream.is_in_step {
            return Some(caller());
        }
        if self.is_busy(stream) {
            let (number, queue) = self.stack(stream.queue).last()?;
            let oldest = queue.running.first();
            return Some(vec![
                oldest.map_or(Actor::Queue(number), |it| Actor::Kernel(number, it.0)),
            ]);
        }
        let handle = |address: usize| SignalHandle(address as u64);
        Some(match stream.held.first().and_then(|command| command.work.first()) {
            Some(&Work::Wait(Dependency::Event(event) | Dependency::EndOf(event))) => {
                vec![Actor::Stream(self.stream_of(event).filter(|&other| other != number)?)]
            }
            Some(&Work::Wait(Dependency::User(signal))) => self.needed_for(handle(signal)),
            Some(Work::Until(until, _)) => self.sole_completer(handle(until.signal)),
            _ => caller(),
        })
    }

    fn actor_name(&self, actor: Actor) -> String {
        match actor {
            Actor::Stream(number) => self.stream_name(number),
            Actor::Queue(number) => self.queue_name(number),
            Actor::Kernel(queue, id) => format!("#{id} of {}", self.queue_name(queue)),
            Actor::Thread(index) => self.threads[index].name.clone(),
        }
    }
}

impl From<Completer> for Actor {
    fn from(completer: Completer) -> Self {
        match completer {
            Completer::Running(queue, id) => Self::Kernel(queue, id),
            Completer::Pending(queue, _) | Completer::Held(queue, _) => Self::Queue(queue),
            Completer::Command(stream, _) => Self::Stream(stream),
        }
    }
}

/// A depth-first search, in which each edge back into the path closes a cycle.
struct Search<'a> {
    snapshot: &'a Snapshot<'a>,
    path: Vec<Actor>,
    visited: FxHashSet<Actor>,
    cycles: Vec<Vec<Actor>>,
}

impl Search<'_> {
    fn visit(&mut self, actor: Actor) {
        if let Some(start) = self.path.iter().position(|&earlier| earlier == actor) {
            self.cycles.push([&self.path[start..], &[actor]].concat());
        } else if self.visited.insert(actor) {
            let mut edges = self.snapshot.edges(actor);
            edges.sort_unstable();
            edges.dedup();
            self.path.push(actor);
            edges.into_iter().for_each(|next| self.visit(next));
            self.path.pop();
        }
    }
}

pub fn write(out: &mut String, snapshot: &Snapshot<'_>) -> fmt::Result {
    let mut search =
        Search { snapshot, path: Vec::new(), visited: FxHashSet::default(), cycles: Vec::new() };
    // A kernel's only edges lead to threads, so every cycle that is wanted has one of these.
    let streams = snapshot.all_streams().map(|(number, _)| Actor::Stream(number));
    streams.chain(snapshot.threads_where(|_| true)).for_each(|actor| search.visit(actor));
    search.cycles.retain(|cycle| !cycle.iter().all(|actor| matches!(actor, Actor::Queue(_))));
    search.cycles.iter().try_for_each(|cycle| {
        let names: Vec<String> = cycle.iter().map(|&actor| snapshot.actor_name(actor)).collect();
        writeln!(out, "dependency cycle: {}", names.join(" -> "))
    })
}
