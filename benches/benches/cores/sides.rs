//! One job on aqlite, on OpenMP and on rayon.

use crate::jobs::{Job, Kind};
use aqlite_os_linux::abi::{KernelDispatch, KernelObject};
use aqlite_os_linux::{Grid, Queue, QueueOptions, Runtime, Workgroup};
use rayon::prelude::*;
use std::ffi::c_void;
use std::path::Path;
use std::process::Command;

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

    pub fn run(&self, job: &Job) {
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
    }
}

pub struct OpenMp(libloading::Library);

impl OpenMp {
    pub fn compile(library: &Path) {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/cores/openmp.c");
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-fopenmp", "-fPIC", "-shared", source, "-o"]).arg(library);
        assert!(cc.status().is_ok_and(|it| it.success()), "{cc:?} failed");
    }

    /// The library stays loaded, since its threads never end.
    pub fn load(library: &Path) -> &'static Self {
        // SAFETY: it is `openmp.c` and the OpenMP runtime.
        Box::leak(Box::new(Self(unsafe { libloading::Library::new(library) }.unwrap())))
    }

    pub fn run(&self, job: &Job) {
        type Loop =
            unsafe extern "C" fn(unsafe extern "C" fn(&Job, usize, usize), &Job, usize, usize);
        let name: &[u8] = if job.kind == Kind::Tasks { b"independent" } else { b"ordered" };
        // SAFETY: both functions have this type, and `ordered` joins its threads after each step.
        unsafe { self.0.get::<Loop>(name).unwrap()(Job::run, job, job.steps, job.parts) }
    }
}

/// The loop runs inside the pool.
pub fn rayon(job: &Job) {
    let step = |step: usize| {
        // SAFETY: a parallel iterator returns when all its parts have.
        (0..job.parts).into_par_iter().for_each(|part| unsafe { job.run(step, part) })
    };
    rayon::scope(|_| (0..job.steps).for_each(step));
}
