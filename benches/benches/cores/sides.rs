//! One job on aqlite, on OpenMP and on rayon. Each way to run it returns how many steps it ran.

use crate::jobs::{Job, Kind};
use aqlite_os_linux::abi::{KernelDispatch, KernelObject};
use aqlite_os_linux::{Grid, Queue, QueueOptions, Runtime, Workgroup};
use rayon::prelude::*;
use std::ffi::c_void;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_millis(150);

pub struct Aqlite {
    queue: Queue,
    kernel: KernelObject,
    pub runtime: Runtime,
}

impl Aqlite {
    pub fn new() -> Self {
        unsafe extern "C" fn kernel(group: &mut Workgroup<'_>, _: *mut c_void) {
            // SAFETY: `run` passes its job, and orders the steps that need it.
            unsafe {
                (*group.arguments::<Job>())
                    .run(group.packet().reserved2 as usize, group.id[0] as usize)
            }
        }
        let runtime = Runtime::new().unwrap();
        let queue = runtime.queue_with(&QueueOptions::with_size(1 << 15)).unwrap();
        Self {
            queue,
            kernel: runtime.register_kernel(kernel, std::ptr::null_mut()).unwrap(),
            runtime,
        }
    }

    pub fn run(&self, job: &Job) -> usize {
        let done = self.runtime.signal(1).unwrap();
        for step in 0..job.steps {
            let mut packet =
                KernelDispatch::new(self.kernel, Grid::new_1d(job.parts as u32, 1)).arguments(job);
            packet.reserved2 = step as u64;
            if step + 1 == job.steps {
                packet = packet.ordered().completion(done.handle());
            } else if job.kind != Kind::Tasks {
                packet = packet.ordered();
            }
            // SAFETY: the job and the signal outlive the wait below.
            unsafe { self.queue.submit(&[packet.into()]) }.unwrap();
        }
        done.wait_for_completion().unwrap();
        job.steps
    }

    /// The caller waits for each step, as it does for an OpenMP loop.
    pub fn run_waiting(&self, job: &Job) -> usize {
        for step in 0..job.steps {
            // SAFETY: `Queue::run` returns when all the parts of a step have.
            let part = |group: &mut Workgroup<'_>| unsafe { job.run(step, group.id[0] as usize) };
            self.queue.run(Grid::new_1d(job.parts as u32, 1), part).unwrap();
        }
        job.steps
    }
}

pub struct OpenMp(libloading::Library);

impl OpenMp {
    pub fn compile(library: &Path) {
        let source = library.with_extension("c");
        std::fs::write(&source, include_str!("openmp.c")).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-fopenmp", "-fPIC", "-shared", "-o"]).args([library, &source]);
        assert!(cc.status().is_ok_and(|it| it.success()), "{cc:?} failed");
    }

    /// The library stays loaded, since its threads never end.
    pub fn load(library: &Path) -> &'static Self {
        // SAFETY: it is `openmp.c` and the OpenMP runtime.
        Box::leak(Box::new(Self(unsafe { libloading::Library::new(library) }.unwrap())))
    }

    /// A step can take a time slice when a thread is preempted, so this stops after [`PATIENCE`].
    pub fn run(&self, job: &Job) -> usize {
        type Part = unsafe extern "C" fn(&Job, usize, usize);
        type Independent = unsafe extern "C" fn(Part, &Job, usize);
        type Ordered = unsafe extern "C" fn(Part, &Job, usize, usize, usize);
        if job.kind == Kind::Tasks {
            // SAFETY: the function has this type, and tasks need no order.
            unsafe { self.0.get::<Independent>(b"independent").unwrap()(Job::run, job, job.steps) };
            return job.steps;
        }
        // SAFETY: the function has this type.
        let ordered = unsafe { self.0.get::<Ordered>(b"ordered") }.unwrap();
        let (started, mut done) = (Instant::now(), 0);
        while done < job.steps && started.elapsed() < PATIENCE {
            let end = job.steps.min(done + 16);
            // SAFETY: it joins its threads after each step.
            unsafe { ordered(Job::run, job, done, end, job.parts) };
            done = end;
        }
        done
    }
}

/// The loop runs inside the pool.
pub fn rayon(job: &Job) -> usize {
    let step = |step: usize| {
        // SAFETY: a parallel iterator returns when all its parts have.
        (0..job.parts).into_par_iter().for_each(|part| unsafe { job.run(step, part) })
    };
    rayon::scope(|_| (0..job.steps).for_each(step));
    job.steps
}
