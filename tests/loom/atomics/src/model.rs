//! Running a model: its threads, its shared objects and its futexes.

use crate::word::{Distance, Word};
use crate::{AtomicU32, note_read, note_write};
use loom::cell::UnsafeCell;
use loom::thread::{JoinHandle, Thread, ThreadId};
use std::any::Any;
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// How many atomics, and how many plain places, a model may touch once it has threads.
const ATOMICS: usize = 176;
const CELLS: usize = 32;
const STACK_WORDS: usize = 1 << 15;

/// Loom objects, each given to an address when that is first touched.
struct Pool<T> {
    objects: Vec<Rc<T>>,
    addresses: Vec<usize>,
}

impl<T: Default> Pool<T> {
    fn new(size: usize) -> Self {
        Self { objects: (0..size).map(|_| Rc::default()).collect(), addresses: Vec::new() }
    }

    fn at(&mut self, address: usize) -> Rc<T> {
        let place = place_of(&mut self.addresses, address);
        Rc::clone(self.objects.get(place).expect("the pool is large enough"))
    }
}

fn place_of<T: PartialEq>(seen: &mut Vec<T>, item: T) -> usize {
    seen.iter().position(|it| *it == item).unwrap_or_else(|| {
        seen.push(item);
        seen.len() - 1
    })
}

/// One run of a model. Loom's threads are coroutines of one real thread.
#[derive(Default)]
struct Run {
    pools: Option<(Pool<Distance>, Pool<UnsafeCell<()>>)>,
    threads: Vec<ThreadId>,
    spawned: usize,
    sleepers: Vec<(usize, Thread)>,
    shared: Vec<Box<dyn Any>>,
    membarrier: bool,
}

thread_local! {
    static RUN: RefCell<Run> = RefCell::default();
}

/// Runs `model` in every interleaving that has at most `preemptions` preemptions, or as many as
/// `LOOM_MAX_PREEMPTIONS` says. A thread that sleeps for good fails it as a deadlock.
pub fn check(preemptions: usize, model: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 5_000;
    builder.check(move || {
        RUN.take();
        // The first thread's stack is too small.
        start(model).join();
    });
}

/// A thread of the model.
pub struct Joinable<R>(JoinHandle<R>);

impl<R> Joinable<R> {
    /// Waits for its result.
    pub fn join(self) -> R {
        self.0.join().expect("a panic ends the whole model")
    }
}

/// Starts one of at most three further threads.
pub fn spawn<R: Send + 'static>(body: impl FnOnce() -> R + Send + 'static) -> Joinable<R> {
    if !has_started() {
        let pools = (Pool::new(ATOMICS), Pool::new(CELLS));
        RUN.with_borrow_mut(|run| run.pools = Some(pools));
    }
    RUN.with_borrow_mut(|run| run.spawned += 1);
    start(body)
}

fn start<R: Send + 'static>(body: impl FnOnce() -> R + Send + 'static) -> Joinable<R> {
    let builder = loom::thread::Builder::new().stack_size(STACK_WORDS);
    Joinable(builder.spawn(body).expect("loom starts any thread"))
}

/// Keeps `value` in one place until this run of the model is over. It is never dropped. The
/// reference must not be kept for a later run.
pub fn share<T: 'static>(value: T) -> &'static mut T {
    RUN.with_borrow_mut(|run| {
        let kept = run.shared.push_mut(Box::new(ManuallyDrop::new(value)));
        let place: *mut ManuallyDrop<T> = kept.downcast_mut().expect("it is what was pushed");
        // SAFETY: the box lives until the next run begins, when this run's threads have ended.
        unsafe { &mut **place }
    })
}

/// Makes compiler fences pair with [`membarrier`].
pub fn assume_membarrier() {
    RUN.with_borrow_mut(|run| run.membarrier = true);
}

/// The system call, after [`assume_membarrier`]. Otherwise nothing.
pub fn membarrier() {
    if has_membarrier() {
        let threads = RUN.with_borrow(|run| run.spawned + 1);
        (1..=threads).for_each(pass_barrier);
    }
}

/// Each thread has a word, which its compiler fences and everybody's `membarrier`s update. So those
/// two are ordered one way or the other, but a compiler fence pairs with no other kind of fence.
pub(crate) fn pass_barrier(thread: usize) {
    if let Some(word) = Word::at(thread, 0) {
        word.add(0, AcqRel);
    }
}

/// The calling thread's number, from 1.
pub fn thread_id() -> usize {
    let id = loom::thread::current().id();
    RUN.with_borrow_mut(|run| place_of(&mut run.threads, id) + 1)
}

/// Sleeps until [`wake`], if `word` holds `expected`.
pub fn wait(word: &AtomicU32, expected: u32) {
    let newest = word.word().expect("there is a thread to wait for").newest();
    if AtomicU32::narrow(newest) == expected {
        let sleeper = (std::ptr::from_ref(word).addr(), loom::thread::current());
        RUN.with_borrow_mut(|run| run.sleepers.push(sleeper));
        loom::thread::park();
    }
}

/// Wakes all that sleep on `word`.
pub fn wake(word: &AtomicU32) {
    let address = std::ptr::from_ref(word).addr();
    let woken: Vec<(usize, Thread)> =
        RUN.with_borrow_mut(|run| run.sleepers.extract_if(.., |it| it.0 == address).collect());
    woken.iter().for_each(|(_, thread)| thread.unpark());
}

/// A plain value, which a protocol must hand from thread to thread: a race fails the model.
#[derive(Debug, Default)]
pub struct Data(AtomicU64);

impl Data {
    /// Reads it.
    #[track_caller]
    pub fn get(&self) -> u64 {
        note_read(self);
        self.0.load(Relaxed)
    }

    /// Writes it.
    #[track_caller]
    pub fn set(&self, value: u64) {
        note_write(self);
        self.0.store(value, Relaxed);
    }

    /// Reads and writes it.
    #[track_caller]
    pub fn add(&self, more: u64) {
        self.set(self.get() + more);
    }
}

pub(crate) fn has_started() -> bool {
    RUN.with_borrow(|run| run.pools.is_some())
}

pub(crate) fn has_membarrier() -> bool {
    RUN.with_borrow(|run| run.membarrier)
}

pub(crate) fn distance_at(address: usize) -> Option<Rc<Distance>> {
    RUN.with_borrow_mut(|run| Some(run.pools.as_mut()?.0.at(address)))
}

pub(crate) fn cell_at(address: usize) -> Option<Rc<UnsafeCell<()>>> {
    RUN.with_borrow_mut(|run| Some(run.pools.as_mut()?.1.at(address)))
}
