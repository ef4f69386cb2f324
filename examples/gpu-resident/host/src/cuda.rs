//! The little of the CUDA driver that the example needs. It is opened at run time.

use anyhow::{Context, Result, bail};
use libloading::Library;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::{from_ref, null, null_mut};

pub type Handle = *mut c_void;
type Parameters = *const *const c_void;

macro_rules! driver {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Driver {
            $($name: unsafe extern "C" fn($($type),*) -> u32,)*
            _library: Library,
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Driver {
            fn open() -> Result<Self> {
                // SAFETY: it is NVIDIA's driver, and the types below are those of cuda.h.
                unsafe {
                    let library = Library::new("libcuda.so.1")?;
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                        _library: library,
                    })
                }
            }

            $(unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                // SAFETY: the caller's promise.
                match unsafe { (self.$name)($($argument),*) } {
                    0 => Ok(()),
                    code => bail!("{} failed with CUDA error {code}", stringify!($name)),
                }
            })*
        }
    };
}

driver! {
    cuInit(flags: u32);
    cuDeviceGet(device: &mut i32, ordinal: i32);
    cuDeviceGetName(name: *mut c_char, room: i32, device: i32);
    cuDeviceGetAttribute(value: &mut i32, attribute: u32, device: i32);
    cuDevicePrimaryCtxRetain(context: &mut Handle, device: i32);
    cuCtxSetCurrent(context: Handle);
    cuModuleLoadData(module: &mut Handle, image: *const c_char);
    cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char);
    cuMemHostAlloc(memory: &mut *mut u8, bytes: usize, flags: u32);
    cuMemAlloc_v2(memory: &mut *mut u8, bytes: usize);
    cuMemsetD8Async(memory: *mut u8, value: u8, bytes: usize, stream: Handle);
    cuStreamCreate(stream: &mut Handle, flags: u32);
    cuStreamSynchronize(stream: Handle);
    cuLaunchKernel(function: Handle, x: u32, y: u32, z: u32, width: u32, height: u32, depth: u32,
        shared: u32, stream: Handle, parameters: Parameters, extra: Parameters);
    cuLaunchCooperativeKernel(function: Handle, x: u32, y: u32, z: u32, width: u32, height: u32,
        depth: u32, shared: u32, stream: Handle, parameters: Parameters);
    cuStreamBeginCapture_v2(stream: Handle, mode: u32);
    cuStreamEndCapture(stream: Handle, graph: &mut Handle);
    cuGraphInstantiateWithFlags(executable: &mut Handle, graph: Handle, flags: u64);
    cuGraphLaunch(executable: Handle, stream: Handle);
}

const MULTIPROCESSOR_COUNT: u32 = 16;
const MEMHOSTALLOC_DEVICEMAP: u32 = 2;
const STREAM_NON_BLOCKING: u32 = 1;

/// The first GPU, with the example's module and one stream. Nothing is freed before exit.
pub struct Cuda {
    driver: Driver,
    stream: Handle,
    resident: Handle,
    empty: Handle,
    board: *mut u8,
    pub name: String,
    pub multiprocessors: u32,
}

/// A graph that is ready to launch.
pub struct Graph(Handle);

impl Cuda {
    pub fn open(ptx: &CStr) -> Result<Self> {
        const NO_GPU: &str = "this example needs an NVIDIA GPU and its driver";
        let driver = Driver::open().context(NO_GPU)?;
        let [mut context, mut module, mut stream, mut resident, mut empty] = [null_mut(); 5];
        let (mut device, mut multiprocessors, mut board) = (0, 0, null_mut());
        let mut name: [c_char; 128] = [0; _];
        // SAFETY: each call gets what the ones before it returned.
        unsafe {
            driver.cuInit(0).context(NO_GPU)?;
            driver.cuDeviceGet(&mut device, 0).context(NO_GPU)?;
            driver.cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, device)?;
            driver.cuDeviceGetAttribute(&mut multiprocessors, MULTIPROCESSOR_COUNT, device)?;
            driver.cuDevicePrimaryCtxRetain(&mut context, device)?;
            driver.cuCtxSetCurrent(context)?;
            (driver.cuModuleLoadData(&mut module, ptx.as_ptr()))
                .context("the kernel needs a GPU of compute capability 7.5 or later")?;
            driver.cuModuleGetFunction(&mut resident, module, c"resident".as_ptr())?;
            driver.cuModuleGetFunction(&mut empty, module, c"empty".as_ptr())?;
            driver.cuStreamCreate(&mut stream, STREAM_NON_BLOCKING)?;
            driver.cuMemAlloc_v2(&mut board, protocol::BOARD_BYTES)?;
            Ok(Self {
                name: CStr::from_ptr(name.as_ptr()).to_string_lossy().into(),
                multiprocessors: multiprocessors as u32,
                driver,
                stream,
                resident,
                empty,
                board,
            })
        }
    }

    /// Page-aligned host memory that the GPU sees at the same address.
    pub fn host_memory(&self, bytes: usize) -> Result<*mut u8> {
        let mut memory = null_mut();
        // SAFETY: it only writes the address.
        unsafe { (self.driver).cuMemHostAlloc(&mut memory, bytes, MEMHOSTALLOC_DEVICEMAP) }?;
        Ok(memory)
    }

    /// Starts the resident kernel with a block on each multiprocessor, and supplies its board.
    ///
    /// # Safety
    /// The rest of `setup` stays valid until the kernel has ended.
    pub unsafe fn launch_resident(&self, mut setup: protocol::Setup) -> Result<()> {
        setup.board = self.board;
        let (blocks, threads) = (self.multiprocessors.max(2), protocol::BLOCK_THREADS);
        let parameters: [*const c_void; 1] = [from_ref(&setup).cast()];
        let (driver, kernel, stream) = (&self.driver, self.resident, self.stream);
        // SAFETY: the caller's promise. A cooperative launch has all blocks resident at once.
        unsafe {
            driver.cuMemsetD8Async(self.board, 0, protocol::BOARD_BYTES, stream)?;
            let parameters = parameters.as_ptr();
            driver.cuLaunchCooperativeKernel(
                kernel, blocks, 1, 1, threads, 1, 1, 0, stream, parameters,
            )
        }
    }

    pub fn launch_empty(&self, blocks: u32, threads: u32) -> Result<()> {
        let (driver, kernel, stream) = (&self.driver, self.empty, self.stream);
        // SAFETY: the kernel has no parameter.
        unsafe {
            driver.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, null(), null())
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is valid.
        unsafe { self.driver.cuStreamSynchronize(self.stream) }
    }

    /// Makes a graph of what `launches` launches.
    pub fn capture(&self, launches: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let [mut graph, mut executable] = [null_mut(); 2];
        // SAFETY: each call gets what the ones before it returned.
        unsafe {
            self.driver.cuStreamBeginCapture_v2(self.stream, 0)?;
            launches()?;
            self.driver.cuStreamEndCapture(self.stream, &mut graph)?;
            (self.driver).cuGraphInstantiateWithFlags(&mut executable, graph, 0)?;
        }
        Ok(Graph(executable))
    }

    pub fn launch_graph(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both are valid.
        unsafe { self.driver.cuGraphLaunch(graph.0, self.stream) }
    }
}
