//! `aqlite info`. The text is a rendering of the JSON, so the two always agree.

use anyhow::Result;
use aqlite_os_linux::system::{Agent, System, SystemConfig};
use serde_json::{Value, json};
use std::fmt::{self, Write};

pub fn report(as_json: bool) -> Result<String> {
    let config = SystemConfig::new();
    let system = System::new(&config)?;
    let limits = config;
    let facts = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "agents": system.agents().map(|agent| describe(&system, agent)).collect::<Value>(),
        "limits": {
            "signals": limits.signals,
            "queues": limits.queues,
            "handlers": limits.handlers,
            "interceptors_per_queue": limits.interceptors,
            "overflow_packets": limits.overflow_packets,
            "native_kernels": limits.kernels,
            "allocations": config.allocations,
            "copies": config.copies,
            "signal_groups": config.signal_groups,
        },
        "gpu_problems": system.runtime().gpu_diagnoses().map(|it| it.to_string()).collect::<Value>(),
    });
    Ok(if as_json { format!("{facts:#}\n") } else { as_text(&facts)? })
}

fn describe(system: &System, agent: &Agent) -> Value {
    let info = agent.info();
    let lower_case = |value: &dyn fmt::Debug| format!("{value:?}").to_lowercase();
    let pools = agent.pools().map(|pool| {
        json!({ "kind": lower_case(&pool.info.kind), "bytes": pool.info.size, "host_accessible": pool.info.host_accessible })
    });
    let sampling = system.sampling_configurations(agent).map(|offer| {
        json!({
            "method": lower_case(&offer.method),
            "unit": lower_case(&offer.unit),
            "min_interval": offer.min_interval,
            "max_interval": offer.max_interval,
            "power_of_two": offer.power_of_two,
        })
    });
    json!({
        "name": info.name.to_string(),
        "type": if agent.index() == 0 { "host".into() } else { lower_case(&info.device_type) },
        "isa": info.isa.to_string(),
        "compute_units": info.compute_units,
        "wavefront_size": info.wavefront_size,
        "max_workgroup_size": info.max_workgroup_size,
        "max_queues": info.max_queues,
        "min_queue_size": info.min_queue_size,
        "max_queue_size": info.max_queue_size,
        "pools": pools.collect::<Value>(),
        "sampling": sampling.collect::<Value>(),
    })
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024).min(4);
    let unit = ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{:.1} {unit}", bytes as f64 / 1024f64.powi(power as i32))
}

fn write_line(out: &mut String, label: &str, text: &str) -> fmt::Result {
    writeln!(out, "  {:<24}{text}", label.replace('_', " "))
}

/// Writes an object's plain fields, less those that do not apply.
fn write_fields(out: &mut String, object: &Value) -> fmt::Result {
    let fields = object.as_object().into_iter().flatten();
    let mut shown = fields
        .filter(|&(key, value)| key != "name" && !value.is_array() && value != 0 && value != "");
    shown.try_for_each(|(key, value)| write_line(out, key, &plain(value)))
}

fn as_text(facts: &Value) -> Result<String, fmt::Error> {
    let mut out = format!("aqlite {}\n", plain(&facts["version"]));
    for (number, agent) in items(&facts["agents"]).iter().enumerate() {
        writeln!(out, "\nAgent {number}: {}", plain(&agent["name"]))?;
        write_fields(&mut out, agent)?;
        for pool in items(&agent["pools"]) {
            let (kind, size) = (plain(&pool["kind"]), size(pool["bytes"].as_u64().unwrap_or(0)));
            let access =
                if pool["host_accessible"] == true { "" } else { ", hidden from the host" };
            write_line(&mut out, "pool", &format!("{kind}, {size}{access}"))?;
        }
        for offer in items(&agent["sampling"]) {
            let [method, least, most, unit] =
                ["method", "min_interval", "max_interval", "unit"].map(|key| plain(&offer[key]));
            write_line(&mut out, "sampling", &format!("{method}, every {least} to {most} {unit}"))?;
        }
    }
    out += "\nDefault limits\n";
    write_fields(&mut out, &facts["limits"])?;
    for problem in items(&facts["gpu_problems"]) {
        writeln!(out, "\nGPU not usable: {}", plain(problem))?;
    }
    Ok(out)
}
