//! The interpreter as a library for the driver model, whose `waves.c` declares these items. The
//! model calls it from one thread, under its lock.

use aqlite_core::Error;
use aqlite_core::abi::KernelDispatch;
use aqlite_emulator::*;
use std::cell::RefCell;
use std::ffi::{CString, c_char};

/// A few milliseconds, for which the model's lock is held.
const TURN_INSTRUCTIONS: u64 = 500_000;

/// In a kernel descriptor's properties.
const WAVE32: u16 = 1 << 10;

// The driver's codes for a wave's errors, and for a packet whose kernel cannot start.
const PAGE_FAULT: u32 = 0;
const WAVE_TRAP: u32 = 2;
const ILLEGAL_INSTRUCTION: u32 = 4;
const APERTURE_VIOLATION: u32 = 6;
const BAD_CODE: u32 = 18;

#[repr(C)]
struct Interpreted {
    packet: KernelDispatch,
    packet_address: u64,
    packet_id: u64,
    queue_address: u64,
    trap_code: u64,
    trap_data: u64,
    scratch_bytes: usize,
    scratch: *mut u8,
    doorbell_id: u32,
    resident_waves: u32,
}

#[repr(C)]
struct Mapping {
    start: u64,
    bytes: usize,
    host: *mut u8,
    writable: bool,
}

/// The start of `struct interpreter_machine`.
#[repr(C)]
struct Callbacks {
    region: extern "C" fn(Model, u64, &mut Mapping) -> bool,
    interrupt: extern "C" fn(Model, u32, bool),
    fault: extern "C" fn(Model, u32, u64, bool, *const c_char),
    now: u64,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Model(*const Callbacks);

impl Model {
    fn callbacks(&self) -> &Callbacks {
        // SAFETY: the model keeps them for the length of its call.
        unsafe { &*self.0 }
    }

    fn fail(self, error: u32, address: u64, writes: bool, text: String) {
        (self.callbacks().fault)(
            self,
            error,
            address,
            writes,
            CString::new(text).unwrap().as_ptr(),
        );
    }
}

// SAFETY: the model's lock keeps its mappings for the length of each call.
unsafe impl Machine for Model {
    fn region(&self, address: u64) -> Option<Region> {
        let mut found = Mapping { start: 0, bytes: 0, host: std::ptr::null_mut(), writable: false };
        (self.callbacks().region)(*self, address, &mut found).then(|| Region {
            writable: found.writable,
            ..Region::new(found.start, std::ptr::slice_from_raw_parts_mut(found.host, found.bytes))
        })
    }

    fn now(&self) -> u64 {
        self.callbacks().now
    }

    fn interrupt(&self, payload: u32, from_trap_handler: bool) {
        (self.callbacks().interrupt)(*self, payload, from_trap_handler);
    }
}

struct Waves {
    execution: Execution<'static>,
    _storage: Vec<u8>,
}

#[unsafe(no_mangle)]
extern "C" fn interpreter_start(dispatch: &Interpreted, model: Model) -> Option<Box<Waves>> {
    let waves = Launch::read_descriptor(&dispatch.packet, &model).and_then(|mut descriptor| {
        // ROCr's own copy and fill kernels are wave64. No lane of theirs looks at another, so each
        // wave can run as two of 32. Their code follows a 256-byte header that declares no arguments.
        if (descriptor.entry_offset, descriptor.kernarg_size) == (256, 0) {
            descriptor.properties |= WAVE32;
        }
        let mut launch = Launch::with_descriptor(&dispatch.packet, descriptor)?;
        (launch.packet_address, launch.packet_id) = (dispatch.packet_address, dispatch.packet_id);
        (launch.queue_address, launch.doorbell_id) = (dispatch.queue_address, dispatch.doorbell_id);
        launch.resident_waves = dispatch.resident_waves;
        let handler = TrapHandler { code: dispatch.trap_code, data: dispatch.trap_data };
        launch.trap_handler = (handler.code != 0).then_some(handler);
        let bytes = Execution::storage_bytes(&launch);
        let mut storage = vec![0; bytes + Execution::ALIGN];
        // SAFETY: the storage moves into `Waves`, and nothing else reads it. Before each run the
        // model checks that the scratch is still mapped.
        let execution = unsafe {
            let start = storage.as_mut_ptr().add(storage.as_ptr().align_offset(Execution::ALIGN));
            let scratch = match dispatch.scratch_bytes {
                0 => &mut [],
                bytes => std::slice::from_raw_parts_mut(dispatch.scratch, bytes),
            };
            Execution::new(&launch, std::slice::from_raw_parts_mut(start, bytes), scratch)
        };
        Ok(Box::new(Waves { execution: execution.ok_or(Error::OutOfMemory)?, _storage: storage }))
    });
    waves.map_err(|error| model.fail(BAD_CODE, 0, false, error.to_string())).ok()
}

/// Returns whether all waves have ended.
#[unsafe(no_mangle)]
extern "C" fn interpreter_run(waves: &Waves, model: Model) -> bool {
    thread_local! {
        static INTERPRETER: RefCell<&'static mut Interpreter> =
            RefCell::new(Interpreter::new(Box::leak(Box::new_uninit()), Level::detect()));
    }
    let step =
        INTERPRETER.with_borrow_mut(|it| waves.execution.run(it, &model, None, TURN_INSTRUCTIONS));
    if let Err(fault) = step {
        let (error, address, writes) = match fault.cause {
            Cause::Outside { space: Space::Global, address, writes, .. } => {
                (PAGE_FAULT, address, writes)
            }
            Cause::NoCode => (PAGE_FAULT, fault.pc, false),
            Cause::IllegalInstruction => (ILLEGAL_INSTRUCTION, 0, false),
            Cause::Trap(_) | Cause::Halt => (WAVE_TRAP, 0, false),
            _ => (APERTURE_VIOLATION, 0, false),
        };
        model.fail(error, address, writes, fault.to_string());
    }
    step == Ok(Step::Done)
}

#[unsafe(no_mangle)]
extern "C" fn interpreter_end(_waves: Box<Waves>) {}
