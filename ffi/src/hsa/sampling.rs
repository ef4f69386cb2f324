//! PC sampling.

use super::handles::Kind;
use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::runtime::sampling::{Method, Sample, Sampler, Samples, SamplingOptions, Unit};
use aqlite_core::runtime::system::Agent;
use core::time::Duration;
use zerocopy::IntoBytes;

const SAMPLE_BYTES: usize = size_of::<Sample>();

/// A sample of which the client has copied only the start.
struct Remnant {
    sample: Sample,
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
unsafe fn copy_out(delivery: *mut c_void, size: usize, destination: Info) -> hsa_status_t {
    // SAFETY: the client passes on what its callback was given, during that call.
    let delivery = non_null(unsafe { delivery.cast::<Delivery<'_, '_>>().as_mut() })?;
    ensure(size <= delivery.len(), c"size: more than was offered")?;
    ensure(size == 0 || destination.check().is_ok(), c"destination: the pointer is null")?;
    let (Delivery { remnant, samples }, mut copied) = (delivery, 0);
    while copied < size {
        if remnant.left == 0 {
            **remnant = Remnant { sample: non_null(samples.next())?, left: SAMPLE_BYTES };
        }
        let rest = remnant.sample.as_bytes().get(SAMPLE_BYTES - remnant.left..).unwrap_or_default();
        let count = remnant.left.min(size - copied);
        destination.after(copied).set_bytes(rest, count)?;
        (remnant.left, copied) = (remnant.left - count, copied + count);
    }
    Ok(())
}

/// Calls back with each way in which an agent can be sampled.
#[export(locks, as_pointer)]
fn hsa_ven_amd_pcs_iterate_configuration(
    agent: hsa_agent_t,
    configuration_callback: Callback<hsa_ven_amd_pcs_iterate_configuration_callback_t>,
) -> hsa_status_t {
    let mut offers = system.sampling_configurations(agent.get(system)?);
    let callback = configuration_callback.get_by_reference()?;
    Ok(offers.try_for_each(|offer| {
        callback(&hsa_ven_amd_pcs_configuration_t {
            method: offer.method as u32,
            units: offer.unit as u32,
            min_interval: usize::try_from(offer.min_interval).unwrap_or(usize::MAX),
            max_interval: usize::try_from(offer.max_interval).unwrap_or(usize::MAX),
            flags: u64::from(offer.power_of_two),
        })
    })?)
}

#[names_arguments]
fn options(
    method: hsa_ven_amd_pcs_method_kind_t,
    units: hsa_ven_amd_pcs_units_t,
    [interval, latency, buffer_size]: [usize; 3],
) -> Result<SamplingOptions, Failure> {
    let (method, unit) = (known(Method::from_number(method))?, known(Unit::from_number(units))?);
    let has_halves = buffer_size.is_multiple_of(2 * SAMPLE_BYTES);
    ensure(has_halves, c"buffer_size: not a multiple of two samples")?;
    let mut options = SamplingOptions::new(method, unit, interval as u64);
    options.capacity =
        u32::try_from(buffer_size / SAMPLE_BYTES).or(Err(HSA_STATUS_ERROR_OUT_OF_RESOURCES))?;
    options.latency = Duration::from_micros(latency as u64);
    Ok(options)
}

#[names_arguments]
fn create(
    system: &System,
    agent: &Agent,
    options: &SamplingOptions,
    data_ready_callback: hsa_ven_amd_pcs_data_ready_callback_t,
    data: Data,
    pc_sampling: Out<hsa_ven_amd_pcs_t>,
) -> hsa_status_t {
    let callback = non_null(data_ready_callback)?;
    pc_sampling.check()?;
    let buffer_size = options.capacity as usize * SAMPLE_BYTES;
    let mut remnant = Remnant { sample: Sample::default(), left: 0 };
    let sampler = system.sampler(agent, options, move |samples| {
        let mut lost = samples.lost() as usize;
        let mut delivery = Delivery { remnant: &mut remnant, samples };
        // The runtime offers whole samples again; this does the same for the rest of one.
        loop {
            let (before, lost) = (delivery.len(), core::mem::take(&mut lost));
            let (offered, source) = (before.min(buffer_size), (&raw mut delivery).cast());
            // SAFETY: the program gave the callback together with its data.
            unsafe { callback(data.get(), offered, lost, Some(copy_out), source) };
            if delivery.remnant.left == 0 || delivery.len() == before {
                break;
            }
        }
    });
    let busy = HSA_STATUS_ERROR_RESOURCE_BUSY.because(c"agent: it has a session already");
    let key = sampler.explain(Error::AlreadyClaimed, busy)?.into_raw();
    pc_sampling.set(hsa_ven_amd_pcs_t { handle: Kind::Sampler.encode(key) })
}

impl hsa_ven_amd_pcs_t {
    fn raw(self) -> u64 {
        Kind::Sampler.decode(self.handle)
    }

    fn get(self, system: &System) -> Result<Sampler, Failure> {
        Ok(system.runtime().sampler_from_raw(self.raw())?)
    }
}

/// Makes a stopped sampling session. The callback runs on a thread of the session's own, or in poll
/// mode wherever the runtime is polled, when half of `buffer_size` is ready or `latency`
/// microseconds have passed. It may copy in parts; what it leaves is offered again. An agent that
/// has a session is `RESOURCE_BUSY`.
#[export(locks, as_pointer)]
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
    let (agent, data) = (agent.get(system)?, Data(client_callback_data));
    let options = options(method, units, [interval, latency, buffer_size])?;
    create(system, agent, &options, data_ready_callback, data, pc_sampling)
}

/// The same, for a session that the caller has made with a GPU's driver, and will destroy there.
#[export(locks, as_pointer)]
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
    let (agent, data) = (agent.get(system)?, Data(client_callback_data));
    let mut options = options(method, units, [interval, latency, buffer_size])?;
    options.driver_id = Some(pcs_id);
    create(system, agent, &options, data_ready_callback, data, pc_sampling)
}

/// Stops a session, delivers what is left, and frees it. The callback is not called after this.
#[export(waits, as_pointer)]
fn hsa_ven_amd_pcs_destroy(pc_sampling: hsa_ven_amd_pcs_t) -> hsa_status_t {
    Ok(system.runtime().destroy_sampler(pc_sampling.raw())?)
}

/// Starts taking samples, unless the session has already.
#[export(locks, as_pointer)]
fn hsa_ven_amd_pcs_start(pc_sampling: hsa_ven_amd_pcs_t) -> hsa_status_t {
    Ok(pc_sampling.get(system)?.start()?)
}

/// Stops taking samples, and flushes unless it is called from the callback.
#[export(waits, as_pointer)]
fn hsa_ven_amd_pcs_stop(pc_sampling: hsa_ven_amd_pcs_t) -> hsa_status_t {
    Ok(pc_sampling.get(system)?.stop()?)
}

/// Returns once the callback has been offered every sample taken so far. From the callback it is
/// `RESOURCE_BUSY`.
#[export(waits, as_pointer)]
fn hsa_ven_amd_pcs_flush(pc_sampling: hsa_ven_amd_pcs_t) -> hsa_status_t {
    Ok(pc_sampling.get(system)?.flush()?)
}

// It holds the exported calls, so that what a tool replaces takes effect.
c_tables! {
    enum hsa_ven_amd_pc_sampling_1_00_pfn_t {
        hsa_ven_amd_pcs_iterate_configuration,
        hsa_ven_amd_pcs_create,
        hsa_ven_amd_pcs_create_from_id,
        hsa_ven_amd_pcs_destroy,
        hsa_ven_amd_pcs_start,
        hsa_ven_amd_pcs_stop,
        hsa_ven_amd_pcs_flush,
    }
}
