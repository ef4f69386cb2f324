//! PC sampling.

use super::handles::Kind;
use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::runtime::sampling::{Method, Sample, Sampler, Samples, SamplingOptions, Unit};
use core::time::Duration;

const SAMPLE_BYTES: usize = size_of::<Sample>();

/// Writes the extension's table: the exported calls, so that what a tool replaces takes effect.
pub fn write_table(length: Option<usize>, table: Info) -> hsa_status_t {
    #[allow(clashing_extern_declarations, reason = "only their addresses are used")]
    unsafe extern "C" {
        fn hsa_ven_amd_pcs_iterate_configuration();
        fn hsa_ven_amd_pcs_create();
        fn hsa_ven_amd_pcs_create_from_id();
        fn hsa_ven_amd_pcs_destroy();
        fn hsa_ven_amd_pcs_start();
        fn hsa_ven_amd_pcs_stop();
        fn hsa_ven_amd_pcs_flush();
    }
    let calls: [unsafe extern "C" fn(); 7] = [
        hsa_ven_amd_pcs_iterate_configuration,
        hsa_ven_amd_pcs_create,
        hsa_ven_amd_pcs_create_from_id,
        hsa_ven_amd_pcs_destroy,
        hsa_ven_amd_pcs_start,
        hsa_ven_amd_pcs_stop,
        hsa_ven_amd_pcs_flush,
    ];
    let bytes = calls.map(|call| (call as usize).to_ne_bytes());
    table.set_bytes(bytes.as_flattened(), length.unwrap_or(usize::MAX).min(size_of_val(&bytes)))
}

/// A sample of which the client has copied only the start.
struct Remnant {
    bytes: [u8; SAMPLE_BYTES],
    left: usize,
}

/// One delivery, as the bytes that C asks for.
struct Delivery<'a, 'b> {
    remnant: &'a mut Remnant,
    samples: &'a mut Samples<'b>,
}

impl Delivery<'_, '_> {
    fn len(&self) -> usize {
        self.remnant.left + self.samples.len() * SAMPLE_BYTES
    }
}

#[export(locks, no_symbol, unguarded)]
unsafe fn copy_out(delivery: *mut c_void, size: usize, destination: *mut c_void) -> hsa_status_t {
    // SAFETY: the client passes on what its callback was given, during that call.
    let delivery = non_null(unsafe { delivery.cast::<Delivery<'_, '_>>().as_mut() })?;
    ensure(size <= delivery.len(), c"size: more than was offered")?;
    ensure(size == 0 || !destination.is_null(), c"destination: the pointer is null")?;
    let (remnant, mut copied) = (&mut *delivery.remnant, 0);
    while copied < size {
        if remnant.left == 0 {
            // SAFETY: a sample has no padding.
            remnant.bytes = unsafe {
                core::mem::transmute::<Sample, [u8; SAMPLE_BYTES]>(non_null(
                    delivery.samples.next(),
                )?)
            };
            remnant.left = SAMPLE_BYTES;
        }
        let count = remnant.left.min(size - copied);
        // SAFETY: the source is within the remnant, and the client has room for `size` bytes.
        unsafe {
            let source = remnant.bytes.as_ptr().add(SAMPLE_BYTES - remnant.left);
            source.copy_to_nonoverlapping(destination.cast::<u8>().add(copied), count);
        }
        (remnant.left, copied) = (remnant.left - count, copied + count);
    }
    Ok(())
}

/// Calls back with each way in which an agent can be sampled.
#[export(locks)]
fn hsa_ven_amd_pcs_iterate_configuration(
    agent: hsa_agent_t,
    configuration_callback: hsa_ven_amd_pcs_iterate_configuration_callback_t,
    callback_data: *mut c_void,
) -> hsa_status_t {
    let mut offers = system()?.sampling_configurations(agent.get()?);
    let callback = non_null(configuration_callback)?;
    offers.try_for_each(|offer| {
        let configuration = hsa_ven_amd_pcs_configuration_t {
            method: offer.method as u32,
            units: offer.unit as u32,
            min_interval: usize::try_from(offer.min_interval).unwrap_or(usize::MAX),
            max_interval: usize::try_from(offer.max_interval).unwrap_or(usize::MAX),
            flags: u64::from(offer.power_of_two),
        };
        // SAFETY: the program gave the callback together with its data.
        Ok(unsafe { callback(&configuration, callback_data) }?)
    })
}

#[allow(clippy::too_many_arguments)]
fn create(
    driver_id: Option<u32>,
    agent: hsa_agent_t,
    (method, units, interval): (hsa_ven_amd_pcs_method_kind_t, hsa_ven_amd_pcs_units_t, usize),
    latency: usize,
    buffer_size: usize,
    callback: hsa_ven_amd_pcs_data_ready_callback_t,
    data: Data,
    handle: Out<hsa_ven_amd_pcs_t>,
) -> hsa_status_t {
    let (agent, callback) =
        (blame(agent.get(), c"agent")?, blame(non_null(callback), c"data_ready_callback")?);
    blame(handle.check(), c"pc_sampling")?;
    let method = blame(known(Method::from_number(method)), c"method")?;
    let unit = blame(known(Unit::from_number(units)), c"units")?;
    ensure(
        buffer_size.is_multiple_of(2 * SAMPLE_BYTES),
        c"buffer_size: not a multiple of two samples",
    )?;
    let mut options = SamplingOptions::new(method, unit, interval as u64);
    options.capacity =
        u32::try_from(buffer_size / SAMPLE_BYTES).map_err(|_| HSA_STATUS_ERROR_OUT_OF_RESOURCES)?;
    (options.latency, options.driver_id) = (Duration::from_micros(latency as u64), driver_id);

    let mut remnant = Remnant { bytes: [0; SAMPLE_BYTES], left: 0 };
    let sampler = system()?.sampler(agent, &options, move |samples| {
        let mut lost = samples.lost() as usize;
        let mut delivery = Delivery { remnant: &mut remnant, samples };
        // The runtime offers whole samples again; this does the same for the rest of one.
        loop {
            let offered = delivery.len().min(buffer_size);
            let before = delivery.len();
            // SAFETY: the program gave the callback together with its data.
            unsafe {
                callback(
                    data.get(),
                    offered,
                    core::mem::take(&mut lost),
                    Some(copy_out),
                    (&raw mut delivery).cast(),
                )
            };
            if delivery.remnant.left == 0 || delivery.len() == before {
                break;
            }
        }
    });
    let sampler = sampler.map_err(|cause| match cause {
        Error::AlreadyClaimed => {
            HSA_STATUS_ERROR_RESOURCE_BUSY.because(c"agent: it has a session already")
        }
        cause => cause.into(),
    });
    handle.set(hsa_ven_amd_pcs_t { handle: Kind::Sampler.encode(sampler?.into_raw()) })
}

impl hsa_ven_amd_pcs_t {
    fn raw(self) -> u64 {
        Kind::Sampler.decode(self.handle)
    }

    fn get(self) -> Result<Sampler, Failure> {
        Ok(system()?.runtime().sampler_from_raw(self.raw())?)
    }
}

/// Makes a stopped sampling session. The callback runs on a thread of the session's own, or in poll
/// mode wherever the runtime is polled, when half of `buffer_size` is ready or `latency`
/// microseconds have passed. It may copy in parts; what it leaves is offered again. An agent that
/// has a session is `RESOURCE_BUSY`.
#[export(locks)]
fn hsa_ven_amd_pcs_create(
    agent: hsa_agent_t,
    method: hsa_ven_amd_pcs_method_kind_t,
    units: hsa_ven_amd_pcs_units_t,
    interval: usize,
    latency: usize,
    buffer_size: usize,
    data_ready_callback: hsa_ven_amd_pcs_data_ready_callback_t,
    client_callback_data: *mut c_void,
    pc_sampling: Out<hsa_ven_amd_pcs_t>,
) -> hsa_status_t {
    create(
        None,
        agent,
        (method, units, interval),
        latency,
        buffer_size,
        data_ready_callback,
        Data(client_callback_data),
        pc_sampling,
    )
}

/// The same, for a session that the caller has made with a GPU's driver, and will destroy there.
#[export(locks)]
fn hsa_ven_amd_pcs_create_from_id(
    pcs_id: u32,
    agent: hsa_agent_t,
    method: hsa_ven_amd_pcs_method_kind_t,
    units: hsa_ven_amd_pcs_units_t,
    interval: usize,
    latency: usize,
    buffer_size: usize,
    data_ready_callback: hsa_ven_amd_pcs_data_ready_callback_t,
    client_callback_data: *mut c_void,
    pc_sampling: Out<hsa_ven_amd_pcs_t>,
) -> hsa_status_t {
    create(
        Some(pcs_id),
        agent,
        (method, units, interval),
        latency,
        buffer_size,
        data_ready_callback,
        Data(client_callback_data),
        pc_sampling,
    )
}

/// Stops a session, delivers what is left, and frees it. The callback is not called after this.
#[export(waits)]
fn hsa_ven_amd_pcs_destroy(pc_sampling: hsa_ven_amd_pcs_t) -> hsa_status_t {
    Ok(system()?.runtime().destroy_sampler(pc_sampling.raw())?)
}

/// Starts taking samples, unless the session has already.
#[export(locks)]
fn hsa_ven_amd_pcs_start(pc_sampling: hsa_ven_amd_pcs_t) -> hsa_status_t {
    Ok(pc_sampling.get()?.start()?)
}

/// Stops taking samples, and flushes unless it is called from the callback.
#[export(waits)]
fn hsa_ven_amd_pcs_stop(pc_sampling: hsa_ven_amd_pcs_t) -> hsa_status_t {
    Ok(pc_sampling.get()?.stop()?)
}

/// Returns once the callback has been offered every sample taken so far. From the callback it is
/// `RESOURCE_BUSY`.
#[export(waits)]
fn hsa_ven_amd_pcs_flush(pc_sampling: hsa_ven_amd_pcs_t) -> hsa_status_t {
    Ok(pc_sampling.get()?.flush()?)
}
