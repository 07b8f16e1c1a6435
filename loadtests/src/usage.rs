//! CPU time and memory of the API server and the proxy. What cannot be read is NaN, and is reported as missing.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::ops::{Div, Mul, Sub};

use anyhow::Result;
use testbed::{Client, Metrics};

pub const KIB: f64 = 1024.0;
pub const MIB: f64 = 1024.0 * KIB;

/// The unit of CPU times in /proc, on every Linux port in use.
const TICK: f64 = 0.01;

/// One quantity for each of the two processes.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub api_server: f64,
    pub proxy: f64,
}

impl Sub for Split {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { api_server: self.api_server - other.api_server, proxy: self.proxy - other.proxy }
    }
}

impl Mul<f64> for Split {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        Self { api_server: self.api_server * factor, proxy: self.proxy * factor }
    }
}

impl Div<usize> for Split {
    type Output = Self;
    fn div(self, count: usize) -> Self {
        Self { api_server: self.api_server / count as f64, proxy: self.proxy / count as f64 }
    }
}

pub enum Meter {
    /// A process on this machine.
    Process(u32),
    /// A remote API server's own metrics.
    Metrics(Client),
    Missing,
}

impl Meter {
    pub async fn read(&self) -> Result<Reading> {
        Ok(match self {
            Self::Process(pid) => Reading::of_process(*pid).unwrap_or_else(Reading::missing),
            Self::Metrics(client) => {
                let metrics = Metrics { text: client.get("/metrics").send().await?.ok()?.text() };
                let value = |name| metrics.samples(name).next().map_or(f64::NAN, |sample| sample.value);
                let (cpu, resident) = (value("process_cpu_seconds_total"), value("process_resident_memory_bytes"));
                Reading { cpu, resident, ..Reading::missing() }
            }
            Self::Missing => Reading::missing(),
        })
    }
}

pub struct Reading {
    /// Seconds, in whole ticks, ended threads included.
    cpu: f64,
    /// Seconds, to the nanosecond, of each live thread.
    threads: HashMap<OsString, f64>,
    /// Bytes.
    pub resident: f64,
    pub peak_resident: f64,
}

impl Reading {
    fn missing() -> Self {
        Self { cpu: f64::NAN, threads: HashMap::new(), resident: f64::NAN, peak_resident: f64::NAN }
    }

    fn of_process(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // After the program's name, which may hold spaces, user and system time are the 12th and 13th fields.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: f64 = times.map(|field| field.parse::<f64>().ok()).sum::<Option<_>>()?;

        let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten().filter_map(|task| {
            let schedule = fs::read_to_string(task.path().join("schedstat")).ok()?;
            Some((task.file_name(), first_number(&schedule)? / 1e9))
        });

        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let bytes = |key| Some(first_number(status.split_once(key)?.1)? * 1024.0);
        let (resident, peak_resident) = (bytes("VmRSS:")?, bytes("VmHWM:")?);
        Some(Self { cpu: ticks * TICK, threads: threads.collect(), resident, peak_resident })
    }

    /// CPU seconds used since `earlier`.
    pub fn cpu_since(&self, earlier: &Self) -> f64 {
        let coarse = self.cpu - earlier.cpu;
        let fine: f64 = self.threads.iter().map(|(id, now)| now - earlier.threads.get(id).unwrap_or(&0.0)).sum();
        // The fine figure misses threads that ended in between, which shows as more than the coarse one's rounding.
        if self.threads.is_empty() || coarse - fine > 2.0 * TICK { coarse } else { fine }
    }
}

fn first_number(text: &str) -> Option<f64> {
    text.split_whitespace().next()?.parse().ok()
}
