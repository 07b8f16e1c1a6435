//! Which release of Kubernetes the API server behaves as, for rules that it cannot be asked about.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use super::{Lane, Refusal, Upstream, UpstreamError};

const LIFE: Duration = Duration::from_secs(60);
/// Keeps callers from queueing up behind one failing request each.
const FAILURE_LIFE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Release(tokio::sync::Mutex<Option<(Result<u32, UpstreamError>, Instant)>>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Version {
    minor: String,
    emulation_minor: String,
}

impl Release {
    /// The 36 of 1.36, or 0 if the server does not say.
    pub async fn minor(&self, upstream: &Upstream) -> Result<u32, UpstreamError> {
        let mut known = self.0.lock().await;
        if let Some((minor, _)) = known.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return minor.clone();
        }
        let minor = match upstream.get::<Version>(Lane::Call, "/version").await {
            // Hosted clusters write `36+`.
            Ok(Version { minor, emulation_minor }) => {
                Ok([emulation_minor, minor].iter().find_map(|it| it.trim_end_matches('+').parse().ok()).unwrap_or(0))
            }
            Err(UpstreamError::Refused(Refusal::Forbidden | Refusal::NotFound, _)) => Ok(0),
            Err(error) => Err(error),
        };
        *known = Some((minor.clone(), Instant::now() + if minor.is_ok() { LIFE } else { FAILURE_LIFE }));
        minor
    }
}
