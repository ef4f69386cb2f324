//! PoCL, through the OpenCL loader, with a kernel that counts its own runs.

use std::ffi::{CStr, c_char, c_void};
use std::process::Command;
use std::ptr::{null, null_mut};

type Handle = *mut c_void;
const NULL: Handle = null_mut();

/// Declares the OpenCL calls, and a function that looks them all up.
macro_rules! calls {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        struct Api {
            $($name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Api {
            /// # Safety
            /// `library` is an OpenCL loader.
            unsafe fn find(library: Handle) -> Self {
                Self {
                    // SAFETY: the signatures are OpenCL's.
                    $($name: unsafe {
                        let symbol = libc::dlsym(library, concat!(stringify!($name), "\0").as_ptr().cast());
                        assert!(!symbol.is_null(), "OpenCL lacks {}", stringify!($name));
                        std::mem::transmute::<Handle, unsafe extern "C" fn($($parameter),*) -> $result>(symbol)
                    },)*
                }
            }
        }
    };
}

calls! {
    clGetPlatformIDs(u32, *mut Handle, *mut u32) -> i32;
    clGetPlatformInfo(Handle, u32, usize, *mut u8, *mut usize) -> i32;
    clGetDeviceIDs(Handle, u64, u32, *mut Handle, *mut u32) -> i32;
    clCreateContext(Handle, u32, *const Handle, Handle, Handle, *mut i32) -> Handle;
    clCreateCommandQueue(Handle, Handle, u64, *mut i32) -> Handle;
    clCreateProgramWithSource(Handle, u32, *const *const c_char, *const usize, *mut i32) -> Handle;
    clBuildProgram(Handle, u32, *const Handle, *const c_char, Handle, Handle) -> i32;
    clCreateKernel(Handle, *const c_char, *mut i32) -> Handle;
    clCreateBuffer(Handle, u64, usize, *const u64, *mut i32) -> Handle;
    clSetKernelArg(Handle, u32, usize, *const Handle) -> i32;
    clEnqueueNDRangeKernel(Handle, Handle, u32, *const usize, *const usize, *const usize, u32, *const Handle, *mut Handle) -> i32;
    clEnqueueReadBuffer(Handle, Handle, u32, usize, usize, *mut u64, u32, *const Handle, *mut Handle) -> i32;
    clReleaseEvent(Handle) -> i32;
    clFinish(Handle) -> i32;
}

const PLATFORM_VERSION: u32 = 0x0901;
const DEVICE_TYPE_CPU: u64 = 2;
const MEM_COPY_HOST_PTR: u64 = 32;

pub struct Pocl {
    api: Api,
    queues: [Handle; 2],
    kernel: Handle,
    counter: Handle,
    launched: u64,
}

fn install() {
    let script = ". ./.ci/tools.sh && need_packages pocl-opencl-icd ocl-icd-libopencl1";
    let repository = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let status = Command::new("bash").args(["-c", script]).current_dir(repository).status();
    assert!(status.is_ok_and(|status| status.success()), "cannot install PoCL");
}

impl Pocl {
    pub fn start() -> Self {
        if !std::path::Path::new("/etc/OpenCL/vendors/pocl.icd").exists() {
            install();
        }
        let source = c"kernel void count(global ulong *runs) { *runs += 1; }";
        // SAFETY: each call follows OpenCL's rules. A null handle makes a later one fail.
        unsafe {
            let library = libc::dlopen(c"libOpenCL.so.1".as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null(), "cannot open libOpenCL.so.1");
            let (api, mut platforms, mut device) = (Api::find(library), [NULL; 16], NULL);
            (api.clGetPlatformIDs)(16, platforms.as_mut_ptr(), null_mut());
            let version = |platform: Handle| {
                let mut text = [0u8; 512];
                (api.clGetPlatformInfo)(
                    platform,
                    PLATFORM_VERSION,
                    511,
                    text.as_mut_ptr(),
                    null_mut(),
                );
                (
                    platform,
                    CStr::from_bytes_until_nul(&text).unwrap().to_string_lossy().into_owned(),
                )
            };
            let mut present =
                platforms.into_iter().filter(|platform| !platform.is_null()).map(version);
            let (platform, version) =
                present.find(|(_, text)| text.contains("PoCL")).expect("no PoCL platform");
            println!("{version}");
            assert_eq!(
                (api.clGetDeviceIDs)(platform, DEVICE_TYPE_CPU, 1, &mut device, null_mut()),
                0
            );
            let context = (api.clCreateContext)(NULL, 1, &device, NULL, NULL, null_mut());
            let program =
                (api.clCreateProgramWithSource)(context, 1, &source.as_ptr(), null(), null_mut());
            assert_eq!((api.clBuildProgram)(program, 1, &device, null(), NULL, NULL), 0);
            let kernel = (api.clCreateKernel)(program, c"count".as_ptr(), null_mut());
            let counter = (api.clCreateBuffer)(context, MEM_COPY_HOST_PTR, 8, &0, null_mut());
            assert_eq!((api.clSetKernelArg)(kernel, 0, size_of::<Handle>(), &counter), 0);
            let queues =
                [(); 2].map(|()| (api.clCreateCommandQueue)(context, device, 0, null_mut()));
            Self { api, queues, kernel, counter, launched: 0 }
        }
    }

    fn enqueue(&mut self, queue: usize, after: Option<&Handle>, event: *mut Handle) {
        let (count, list) = after.map_or((0, null()), |event| (1, std::ptr::from_ref(event)));
        // SAFETY: the handles are live.
        let status = unsafe {
            (self.api.clEnqueueNDRangeKernel)(
                self.queues[queue],
                self.kernel,
                1,
                null(),
                &1,
                &1,
                count,
                list,
                event,
            )
        };
        assert_eq!(status, 0);
        self.launched += 1;
    }

    pub fn launch(&mut self) {
        self.enqueue(0, None, null_mut());
    }

    /// Launches `length` kernels on the two queues in turn, each after the one before.
    pub fn chain(&mut self, length: usize) {
        let mut previous: Option<Handle> = None;
        for link in 0..=length {
            let mut event = NULL;
            if link < length {
                self.enqueue(link % 2, previous.as_ref(), &mut event);
            }
            // SAFETY: the event is ours.
            previous.replace(event).map(|event| unsafe { (self.api.clReleaseEvent)(event) });
        }
    }

    pub fn finish(&self, queue: usize) {
        // SAFETY: the queue is live.
        assert_eq!(unsafe { (self.api.clFinish)(self.queues[queue]) }, 0);
    }

    /// Fails unless every kernel has run.
    pub fn check(&self) {
        let mut runs: u64 = 0;
        // SAFETY: the read blocks, and the buffer has 8 bytes.
        unsafe {
            (self.api.clEnqueueReadBuffer)(
                self.queues[0],
                self.counter,
                1,
                0,
                8,
                &mut runs,
                0,
                null(),
                null_mut(),
            )
        };
        assert_eq!(runs, self.launched);
    }
}
