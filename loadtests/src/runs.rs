//! Repeating a scenario's measurement, on each side in turn.

use anyhow::{Context, Result};
use testbed::ControlPlane;

use crate::lab::Lab;
use crate::options::Route;
use crate::progress::say;
use crate::side::Side;
use crate::site::Front;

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

    /// Like [`compare`](Self::compare), with a third side on the tool's own control plane: what `start` puts in front of it.
    pub async fn compare_with(
        &self,
        yardstick: &'static str,
        start: impl AsyncFn(&ControlPlane) -> Result<Front>,
        measure: impl AsyncFn(&Side) -> Result<()>,
    ) -> Result<()> {
        let Some(cluster) = self.site.control_plane().filter(|_| self.options.only.is_none()) else {
            return self.compare(measure).await;
        };
        self.yardstick.set(Some(yardstick));
        for run in 1..=self.options.runs() {
            for route in [Route::Direct, Route::Proxy, Route::Yardstick] {
                let front = if route == Route::Yardstick { start(cluster).await? } else { self.front(route).await? };
                self.run_once(run, Side::new(self, route, front)?, &measure).await?;
            }
        }
        Ok(())
    }

    async fn repeat(&self, routes: &[Route], restart: bool, measure: impl AsyncFn(&Side) -> Result<()>) -> Result<()> {
        for run in 1..=self.options.runs() {
            for &route in routes.iter().filter(|&&route| self.options.only.is_none_or(|only| only == route)) {
                if let Some(cluster) = self.site.control_plane().filter(|_| restart) {
                    cluster.restart_api_server().await?;
                }
                self.run_once(run, Side::new(self, route, self.front(route).await?)?, &measure).await?;
            }
        }
        Ok(())
    }

    async fn front(&self, route: Route) -> Result<Front> {
        if route == Route::Proxy { self.site.proxy(self.unreadable.get()).await } else { Ok(self.site.no_front()) }
    }

    async fn run_once(&self, run: u32, side: Side<'_>, measure: &impl AsyncFn(&Side) -> Result<()>) -> Result<()> {
        let name = format!("run {run} of {}, {:?}", self.options.runs(), side.route).to_lowercase();
        say(format_args!("  {name}"));
        measure(&side).await.inspect_err(|_| side.show_proxy_log()).context(name)
    }
}
