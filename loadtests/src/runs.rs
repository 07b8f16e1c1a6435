//! Repeating a scenario's measurement, on each side in turn.

use anyhow::{Context, Result};

use crate::lab::Lab;
use crate::options::Route;
use crate::progress::say;
use crate::side::Side;

impl Lab<'_> {
    /// Calls `measure` for each run on each side. The sides take turns, so that drift favours neither.
    pub async fn compare(&self, measure: impl AsyncFn(&Side) -> Result<()>) -> Result<()> {
        self.repeat(&[Route::Direct, Route::Proxy], false, measure).await
    }

    /// Like [`compare`](Self::compare), each time on a restarted API server: one that has served a load before
    /// would serve the next from memory that it already holds.
    pub async fn compare_memory(&self, measure: impl AsyncFn(&Side) -> Result<()>) -> Result<()> {
        self.repeat(&[Route::Direct, Route::Proxy], self.is_full(), measure).await
    }

    pub async fn proxy_only(&self, measure: impl AsyncFn(&Side) -> Result<()>) -> Result<()> {
        self.repeat(&[Route::Proxy], false, measure).await
    }

    async fn repeat(&self, routes: &[Route], restart: bool, measure: impl AsyncFn(&Side) -> Result<()>) -> Result<()> {
        for run in 1..=self.options.runs() {
            for &route in routes.iter().filter(|&&route| self.options.only.is_none_or(|only| only == route)) {
                let name = format!("run {run} of {}, {route:?}", self.options.runs()).to_lowercase();
                say(format_args!("  {name}"));
                if let Some(cluster) = self.site.control_plane().filter(|_| restart) {
                    cluster.restart_api_server().await?;
                }
                let side = Side::open(self, route).await?;
                measure(&side).await.inspect_err(|_| side.show_proxy_log()).context(name)?;
            }
        }
        Ok(())
    }
}
